"""Model files on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stream_nb.errors import InputError, StateError
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.replacing import replacing
from stream_nb.settings import Settings
from stream_nb.settings.loading import load_settings
from stream_nb.storage import encoding

_SIGNATURE = b"SNB" + encoding.MODEL


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        raise StateError(f"{path}: cannot use this model: {error}") from None


def read(path: Path) -> saved.SavedModel:
    try:
        with naming(path):
            return saved.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read the model: {error.strerror}") from None


def load(path: Path, settings: Settings | None = None) -> Model:
    stored = read(path)
    with naming(path):
        return saved.restore(stored, settings)


def configured_model(config: Path | None, assignments: Sequence[str], path: Path | None) -> Model:
    """A new or saved model under the user's settings. A saved one fills in what they leave out."""
    if path is None:
        return Model(load_settings(config, assignments))
    stored = read(path)
    with naming(path):
        stored.own_settings()
        return saved.restore(stored, load_settings(config, assignments, fallback=stored.sections))


def check_replaceable(path: Path) -> None:
    """A model may take the place only of another, even a damaged one, or of an empty file."""
    try:
        if not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{path}: cannot write the model: it is not an ordinary file")
        with path.open("rb") as stream:
            start = stream.read(len(_SIGNATURE))
    except OSError as error:
        raise InputError(f"{path}: cannot write the model: {error.strerror}") from None
    if start not in (b"", _SIGNATURE):
        raise InputError(
            f"{path}: the file exists and is not a stream-nb model; remove it, or name another"
        )


def save(model: Model, path: Path) -> None:
    check_replaceable(path)
    with replacing(path, "the model") as stream:
        stream.write(saved.dumps(model))
