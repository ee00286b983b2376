"""The demo's course: prepare, start the worker, feed it, let it catch up, and sum up.

The worker and the feed each have a thread. The caller's reads the predictions and draws.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from stream_nb import compiled
from stream_nb.demo.display import Display, Scene
from stream_nb.demo.feeder import Feeder
from stream_nb.demo.figures import Figures, handled
from stream_nb.demo.reviewer import Reviewer
from stream_nb.demo.streams import Stream
from stream_nb.demo.summary import summary, traces
from stream_nb.demo.venue import Venue, open_venue
from stream_nb.engine.warming import warm_up
from stream_nb.errors import InputError, StateError, StreamNBError, Unavailable
from stream_nb.kafka.interface import OffsetGone, Reader
from stream_nb.review import server as review_server
from stream_nb.review.desk import Desk
from stream_nb.review.live import LiveSource
from stream_nb.settings import Settings
from stream_nb.worker import topics
from stream_nb.worker.monitoring.monitor import Monitor
from stream_nb.worker.monitoring.server import serving
from stream_nb.worker.worker import Worker

_SHORTEST_FEED_SECONDS = 4.0
_LONGEST_FEED_SECONDS = 15.0
_PATIENCE_SECONDS = 30.0  # with the worker, to join its group and to catch up
_WIND_DOWN_SECONDS = 5.0
_STALE_SECONDS = 20.0
_FRAME_SECONDS = 0.2
_POLL_RECORDS = 2000


class Demo:
    """Runs a worker, and feeds it a stream.

    The feed is paced to end by `deadline`, on the monotonic clock, however long set-up takes.
    """

    def __init__(self, display: Display, deadline: float, *, stay: bool = False) -> None:
        self._display = display
        self._deadline = deadline
        self._stay = stay
        self._stopped = False
        self._jobs: list[Future[None]] = []
        self._figures = Figures()
        self._reviewer: Reviewer | None = None
        self.preparing = True  # nothing has been written yet, so an exception may end it

    def stop(self) -> None:
        """Asks the demo to stop. It is safe in a signal handler or another thread."""
        self._stopped = True

    def run(self, stream: Stream, settings: Settings) -> str:
        """Runs the demo, and returns the summary."""
        with _logging_to(self._display), ExitStack() as stack:
            self._display.announce("Connecting to the broker")
            venue = stack.enter_context(open_venue(settings))
            self._monitor, metrics = _serve_metrics(stack, venue.settings)
            self._queue, page = None, None
            if stream.truths is not None:
                self._queue, page = _serve_review(stack, venue.settings)
            self._scene = Scene(stream.title, venue.settings, metrics, page)
            self._display.announce("Loading the model")
            warm_up(venue.settings)
            self.preparing = False
            topics.prepare(venue.broker, venue.settings)
            feeder = Feeder(stream, venue.settings, self._keeps_up)
            if stream.truths is not None:
                sender = stack.enter_context(closing(venue.broker.sender()))
                self._reviewer = Reviewer(stream.truths, venue.settings, sender)
            try:
                self._perform(venue, feeder)
            except StreamNBError as error:
                if isinstance(error, StateError) and venue.settings.kafka.embedded:
                    raise StreamNBError(
                        "the worker had to restore its state, which the embedded broker no longer "
                        "holds; run the demo again, or on Kafka by setting kafka.bootstrap_servers"
                    ) from None
                if not venue.new_topics:
                    raise
                kind = InputError if isinstance(error, InputError) else StreamNBError
                raise kind("\n".join([str(error), *traces(venue)])) from None
            return summary(
                stream, feeder, self._figures, venue, self._reviewer, stopped=self._stopped
            )

    def _perform(self, venue: Venue, feeder: Feeder) -> None:
        monitor, figures = self._monitor, self._figures
        worker = Worker(venue.settings, monitor)
        with closing(venue.broker.reader()) as reader:
            _read_from_end(reader, venue)

            def watch(until: Callable[[], object], seconds: float = float("inf")) -> None:
                end = time.monotonic() + seconds
                while not until() and time.monotonic() < end:
                    self._frame(reader, venue, feeder)

            with self._in_thread(worker.run, worker.stop), ExitStack() as stack:
                self._display.announce("Starting the worker, which joins its group")
                watch(lambda: monitor.ready or self._stopped, _PATIENCE_SECONDS)
                if self._stopped:
                    return
                if not monitor.ready:
                    raise Unavailable("the worker did not get ready; try `stream-nb check`")
                if self._queue:
                    stop = threading.Event()
                    stack.enter_context(self._in_thread(partial(self._queue.run, stop), stop.set))
                left = self._deadline - time.monotonic()
                seconds = min(max(left, _SHORTEST_FEED_SECONDS), _LONGEST_FEED_SECONDS)
                self._display.announce(f"Feeding {venue.settings.kafka.input[0]}")
                with self._in_thread(
                    lambda: feeder.run(seconds, to_the_end=self._stay), feeder.stop
                ) as feed:
                    watch(lambda: feed.done() or feeder.over or self._stopped)
                watch(lambda: self._stopped or self._has_caught_up(feeder), _PATIENCE_SECONDS)
                watch(lambda: self._has_caught_up(feeder), _WIND_DOWN_SECONDS)
                if self._stay and not self._stopped:
                    self._display.announce("All fed; the worker stays up")
                    watch(lambda: self._stopped)
        figures.update(monitor)

    @property
    def _labels_sent(self) -> int:
        return self._reviewer.sent if self._reviewer else 0

    def _has_caught_up(self, feeder: Feeder) -> bool:
        is_handled = handled(self._monitor) >= feeder.sent + self._labels_sent
        predictions = self._monitor.counters["predictions"].total()
        return is_handled and self._figures.read_back >= predictions

    def _keeps_up(self, sent: int) -> bool:
        """Tells whether the worker has dealt with `sent` records.

        The worker also reads its own commits, which the broker may likewise drop.
        """
        fresh = time.monotonic() - self._monitor.fresh_at < _STALE_SECONDS
        return fresh and handled(self._monitor) >= sent + self._labels_sent

    def _frame(self, reader: Reader, venue: Venue, feeder: Feeder) -> None:
        end = time.monotonic() + _FRAME_SECONDS
        while (left := end - time.monotonic()) > 0:
            try:
                records = reader.poll(left, _POLL_RECORDS)
                self._figures.read(records)
                if self._reviewer:
                    self._reviewer.answer(records)
            except OffsetGone:
                self._display.warn("the broker dropped predictions before they were read back")
                _read_from_end(reader, venue)
        for job in self._jobs:
            if job.done():
                job.result()
        self._figures.update(self._monitor)
        self._display.show(self._scene, self._figures, feeder.progress)

    @contextmanager
    def _in_thread(
        self, work: Callable[[], None], stop: Callable[[], None]
    ) -> Iterator[Future[None]]:
        """Runs `work` in a daemon thread, unlike an executor's, since the feed may be stuck on a
        silent pipe.
        """
        job: Future[None] = Future()

        def run() -> None:
            try:
                work()
                job.set_result(None)
            except Exception as error:
                job.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        self._jobs.append(job)
        thread.start()
        try:
            yield job
        finally:
            stop()
            thread.join(_WIND_DOWN_SECONDS)
        if job.done():
            job.result()


def _serve_metrics(stack: ExitStack, settings: Settings) -> tuple[Monitor, str]:
    """Starts the metrics server, on a free port if the chosen one is busy."""
    monitor = Monitor(settings)
    try:
        return monitor, stack.enter_context(serving(monitor))
    except InputError:
        metrics = settings.metrics.model_copy(update={"port": 0})
        monitor = Monitor(settings.model_copy(update={"metrics": metrics}))
        return monitor, stack.enter_context(serving(monitor))


def _serve_review(stack: ExitStack, settings: Settings) -> tuple[LiveSource, str]:
    """Starts the review page's server, on a free port if the chosen one is busy."""
    source = LiveSource(settings)
    try:
        return source, stack.enter_context(review_server.serving(Desk(source), "you"))
    except InputError:
        if not settings.review.port:
            raise
        review = settings.review.model_copy(update={"port": 0})
        return _serve_review(stack, settings.model_copy(update={"review": review}))


def _read_from_end(reader: Reader, venue: Venue) -> None:
    topic = venue.settings.kafka.output
    count = venue.broker.partition_counts([topic])[topic]
    reader.assign(venue.broker.end_offsets([(topic, number) for number in range(count)]))


class _ToDisplay(logging.Handler):
    def __init__(self, display: Display) -> None:
        super().__init__(logging.WARNING)
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == compiled.__name__:
            self._display.announce(record.getMessage().capitalize())
        else:
            self._display.warn(record.getMessage())


@contextmanager
def _logging_to(display: Display) -> Iterator[None]:
    handler = _ToDisplay(display)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
