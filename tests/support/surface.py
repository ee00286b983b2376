"""Lists what the product promises to keep. To record additions:

python -m tests.support.surface > tests/fixtures/surface.txt
"""

import inspect

import typer.main

import stream_nb
from stream_nb.cli import build_app
from stream_nb.engine.join.layout import LABEL_RESULTS
from stream_nb.records import REASONS
from stream_nb.settings.loading import validate_settings
from stream_nb.sklearn import NaiveBayesClassifier
from stream_nb.worker import dead_letters
from stream_nb.worker.monitoring.metrics import WorkerCollector
from stream_nb.worker.monitoring.monitor import Monitor
from tests.support import settings_table


def settings():
    for dotted, section, name in settings_table.settings():
        yield f"setting {dotted}"
        choices = settings_table.choices(section.model_fields[name])
        yield from (f"choice {dotted}={it}" for it in choices)


def flags(command, path="stream-nb"):
    yield f"command {path}"
    for parameter in command.params:
        yield from (f"flag {path} {it}" for it in parameter.opts if it.startswith("-"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(subcommand, f"{path} {name}")


def python_api():
    yield from (f"python {name}" for name in stream_nb.__all__)
    for name in vars(stream_nb.NaiveBayes):
        is_public = name == "__init__" or not name.startswith("_")
        if is_public and callable(getattr(stream_nb.NaiveBayes, name)):
            parameters = inspect.signature(getattr(stream_nb.NaiveBayes, name)).parameters
            yield f"python NaiveBayes.{name}({', '.join(it for it in parameters if it != 'self')})"


def sklearn_api():
    yield from (f"sklearn {name}" for name in NaiveBayesClassifier().get_params())


def metrics():
    monitor = Monitor(validate_settings({"decision": {"loss": {"a": {"b": 1}}}}))
    for family in WorkerCollector(monitor).collect():
        yield f"metric {family.name} {family.type}"
    yield from (f"reason {it}" for it in REASONS)
    yield from (f"label-result {it}" for it in LABEL_RESULTS)
    names = (it for it in vars(dead_letters).values() if isinstance(it, str))
    yield from (
        f"header {it}"
        for it in names
        if it.startswith("stream_nb.") and it.count(".") == 1 and it != "stream_nb.worker"
    )


def surface():
    return {
        *settings(),
        *flags(typer.main.get_command(build_app())),
        *python_api(),
        *sklearn_api(),
        *metrics(),
    }


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
