"""What the desk needs of the place where events come from and answers go."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

from stream_nb.engine.engine import Engine
from stream_nb.errors import BadEvent, InputError, quoted
from stream_nb.events.event import Id
from stream_nb.review.answers import Answer
from stream_nb.review.queue import Queue
from stream_nb.settings import Settings
from stream_nb.tenancy import unscoped


class Source(ABC):
    """Hold the `lock` to use the queue or the engine. Both exist once it `is_ready`."""

    queue: Queue
    engine: Engine
    is_live: bool

    def __init__(self, settings: Settings, title: str, tenant: str | None) -> None:
        if tenant and not settings.tenant_path:
            raise InputError(
                "--tenant needs events.tenant, which says where an event names its own"
            )
        self.settings, self.tenant = settings, tenant
        self.title = tenant or title
        self.lock, self.is_ready = threading.RLock(), threading.Event()
        self.trouble: str | None = None  # what reviewers should know, with its cure

    @abstractmethod
    def run(self, stop: threading.Event) -> None:
        """Loads the queue, and keeps it up to date until it is stopped."""

    @abstractmethod
    def save(self, answers: Sequence[Answer]) -> None:
        """Returns once the answers are durable and in the queue. One thread at a time may call."""

    @abstractmethod
    def undo(self, reviewer: str) -> int:
        """Takes back all of a reviewer's labels, and returns their number. Like `save`."""

    def check_class(self, key: Id | None, label: str | None) -> None:
        """Refuses a label that the model would not learn."""
        if label is None:
            return
        with self.lock:
            classes = self.engine.model.classes
            if (today := classes.merged(label)) is None:
                raise BadEvent("bad_label", f"model.merge_classes drops the class {quoted(label)}")
            self.engine.model.check_own_classes(unscoped(str(key))[0], set(), today)
            classes.check(today)
            classes.settle()
