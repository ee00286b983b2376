"""Apache Kafka on loopback, run from its Maven artifact. Needs Java 17 and Maven.

`python -m tests.support.kafka [--port 9092]` runs one node until interrupted.
"""

import argparse
import hashlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POM = Path(__file__).with_name("kafka-pom.xml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stream-nb"
JVM_FLAGS = [
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-Xmn32m",  # Short pauses, since latency is measured on this broker.
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
]
ONE_QUICK_NODE = {
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
}
# Kills the JVM when our end of its stdin closes, which even a kill -9 of this process does.
TETHER = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null'


def missing_tools():
    needed = ["java"] if _jar_folder().exists() else ["java", "mvn"]
    return [tool for tool in needed if not shutil.which(tool)]


# Below the range that outgoing connections take theirs from, since Java binds its ports only
# seconds later. Each test process has a block of its own.
_FIRST_PORT = 10_000 + os.getpid() % 100 * 200
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def free_ports(count):
    return list(itertools.islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def _jar_folder():
    return CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def _jars():
    folder = _jar_folder()
    if not folder.exists():
        print(f"Fetching Apache Kafka into {folder}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            pom, libs = shutil.copy(POM, scratch), Path(scratch, "libs")
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
            _run(["mvn", "-q", "-B", "-f", pom, *goal, f"-DoutputDirectory={libs}"])
            with suppress(OSError):  # Another process got there first.
                libs.rename(folder)
    return folder


def _run(command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


class LocalKafka:
    """`listeners` maps further listeners' names to protocols; `ports` then has their ports.

    `plugins` is a file of Java source, with classes that the properties name.
    """

    def __init__(
        self,
        properties=None,
        *,
        port=None,
        listeners=None,
        format_arguments=(),
        jvm_flags=(),
        plugins=None,
    ):
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = dict(zip(protocols, free_ports(len(protocols)), strict=True))
        if port:
            self.ports["PLAINTEXT"] = port
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self._format_arguments = format_arguments
        self._jvm_flags, self._plugins = jvm_flags, plugins
        self._process = None
        self.properties = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@127.0.0.1:{self.ports['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(f"{name}://127.0.0.1:{at}" for name, at in self.ports.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            # After a kill, the node may register again only once its old session has ended.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 300,
            "log.cleaner.dedupe.buffer.size": 2**23,
            **ONE_QUICK_NODE,
            **(properties or {}),
        }

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="stream-nb-kafka-"))
        self._config = self._folder / "server.properties"
        self.log = self._folder / "server.log"
        properties = {"log.dirs": self._folder / "data", **self.properties}
        self._config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        try:
            classes = self._folder / "classes"
            path = ":".join(map(str, [*sorted(_jars().glob("*.jar")), classes]))
            self._java = ["java", *JVM_FLAGS, *self._jvm_flags, "-cp", path]
            if self._plugins:  # A runtime without javac still has the compiler's module.
                compiler = ["-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none", "-nowarn"]
                _run(["java", *JVM_FLAGS, *compiler, "-cp", path, "-d", classes, self._plugins])
            storage = ["kafka.tools.StorageTool", "format", "-t", "c3RyZWFtLW5iLWxvY2FsIQ"]
            _run([*self._java, *storage, "-c", self._config, *self._format_arguments])
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def start(self):
        """Returns once the node serves. After `stop` or `kill` it has the same data and ports."""
        assert self._process is None, "already running"
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", TETHER, "sh", *self._java, "kafka.Kafka", self._config],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + 120
        while "Kafka Server started" not in self.log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.1)

    def stop(self):
        """A clean shutdown."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self.kill()

    @contextmanager
    def frozen(self):
        """The node keeps its connections open and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.stdin.close()
            self._process.wait()
            self._process = None


REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 6,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.state.log.num.partitions": 6,
}
# Kafka's own, with which a pause lasts as long as it would for a user.
DEFAULT_TIMEOUTS = {
    "broker.session.timeout.ms": 9000,
    "broker.heartbeat.interval.ms": 2000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000,
}


@contextmanager
def three_nodes(properties=None):
    """Yields them as a list. Each is a broker and a controller; the first has id 1."""
    nodes = [LocalKafka(REPLICATED | (properties or {}), jvm_flags=["-Xmx384m"]) for _ in range(3)]
    voters = [f"{n}@127.0.0.1:{node.ports['CONTROLLER']}" for n, node in enumerate(nodes, 1)]
    for number, node in enumerate(nodes, 1):
        node.properties |= {"node.id": number, "controller.quorum.voters": ",".join(voters)}
    _jars()
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(nodes)) as pool:  # None serves until two are up.
            list(pool.map(stack.enter_context, nodes))
        yield nodes


def main():
    parser = argparse.ArgumentParser(description="Runs Apache Kafka until interrupted.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if missing := missing_tools():
        sys.exit(f"Apache Kafka needs Java 17 and Maven; not found: {', '.join(missing)}")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}; choose another with --port ({error})")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalKafka(port=port) as kafka:
        print(f"Apache Kafka is at {kafka.address}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        signal.pause()


if __name__ == "__main__":
    main()
