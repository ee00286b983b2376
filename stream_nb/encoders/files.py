"""Finds an encoder's files: in a folder, in the hub client's cache, or on the hub."""

import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import errors as hub
from huggingface_hub import snapshot_download

from stream_nb.errors import InputError, printable, quoted

# The 8-bit weights have other names. With those, a vector depends on the rest of its batch.
_WEIGHTS = "onnx/model.onnx", "model.onnx"
_EXTERNAL_DATA = "?data*"
_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_EXAMPLE = '"Xenova/all-MiniLM-L6-v2"'


@dataclass(frozen=True)
class Files:
    """An encoder's files, with the name by which the user knows it."""

    name: str
    folder: Path
    weights: Path

    @property
    def tokenizer(self) -> Path:
        return self.folder / _TOKENIZER

    def pooling(self) -> str:
        """Gives the name that Sentence Transformers has for the way to pool the tokens."""
        path = self.folder / _POOLING
        with self.reading(path):
            config = json.loads(path.read_bytes()) if path.exists() else {}
            # Older releases write a flag for each way, such as "pooling_mode_cls_token".
            flags = [key for key, on in config.items() if on and key.startswith("pooling_mode_")]
            older = "+".join(flag.split("_")[2] for flag in flags)
            return str(config.get("pooling_mode") or older or "mean")

    def digest(self, recipe: str) -> str:
        """Identifies the vectors that the recipe makes from these files."""
        whole = hashlib.sha256(f"{recipe} {self.pooling()}".encode())
        for path in (self.tokenizer, self.weights, *self._external_data()):
            with self.reading(path), path.open("rb") as stream:
                whole.update(hashlib.file_digest(stream, "sha256").digest())
        return whole.hexdigest()[:16]

    def _external_data(self) -> list[Path]:
        """Lists the other files of weights, which the graph names under the key "location"."""
        with (
            self.reading(self.weights),
            self.weights.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as graph,
        ):
            # In Protobuf, a short string follows its length.
            starts = [it.end() for it in re.finditer(rb"\n\x08location\x12[\x01-\x7f]", graph)]
            names = {os.fsdecode(graph[at : at + graph[at - 1]]) for at in starts}
        paths = (self.weights.parent / name for name in sorted(names))
        return [path for path in paths if path.is_file()]

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Blames the file for any error, since the libraries' errors have no common base."""
        try:
            yield
        except Exception as error:
            raise refusal(
                self.name,
                f"cannot use {path}: {_brief(error)}. The file is damaged or is not a sentence "
                "encoder's; replace it, or clear it from the hub's cache with `hf cache rm`",
            ) from None


def find(name: str) -> Files:
    """A folder goes before a hub name, and a cached copy before the hub."""
    folder = Path(os.path.expanduser(name))
    if os.path.isdir(folder):
        return _within(name, folder)
    if os.path.exists(folder):
        raise refusal(name, f"it is a file; name the folder that holds {_TOKENIZER}")
    if name.startswith((".", "~")) or folder.is_absolute() or name.split("@")[0].count("/") > 1:
        raise refusal(name, "there is no such folder; correct the path, or give a hub name")
    for weights in _WEIGHTS:
        with suppress(OSError, ValueError):
            return _within(name, _snapshot(name, weights, cached=True))
    for weights in _WEIGHTS:
        folder = _download(name, weights)
        if (folder / weights).exists():
            break
    return _within(name, folder)


def refusal(name: str, why: str) -> InputError:
    return InputError(f"encoder {quoted(name, 255)}: {printable(why)}")


def _within(name: str, folder: Path) -> Files:
    weights = next((folder / it for it in _WEIGHTS if os.path.isfile(folder / it)), None)
    if not weights:
        raise refusal(
            name,
            f"it has no ONNX weights at {' or '.join(_WEIGHTS)}; export the model to ONNX, "
            f"or name one that has them, such as {_EXAMPLE}",
        )
    if not os.path.isfile(folder / _TOKENIZER):
        raise refusal(name, f"it has no {_TOKENIZER}; put the model's own in a folder with it")
    return Files(name, folder, weights)


def _snapshot(name: str, weights: str, *, cached: bool) -> Path:
    repository, _, revision = name.partition("@")
    wanted = [weights, weights + _EXTERNAL_DATA, _TOKENIZER, _POOLING]
    folder = snapshot_download(
        repository, revision=revision or None, allow_patterns=wanted, local_files_only=cached
    )
    if cached and not Path(folder, weights).exists():
        raise FileNotFoundError(weights)
    return Path(folder)


def _download(name: str, weights: str) -> Path:
    try:
        return _snapshot(name, weights, cached=False)
    except hub.RevisionNotFoundError:
        why = "the hub has no such revision; correct what follows the @"
    except hub.GatedRepoError:
        why = "its owner restricts access; ask for it on the hub, and set HF_TOKEN"
    except (hub.RepositoryNotFoundError, hub.HFValidationError):
        why = (
            "there is no such folder, and no such model on the hub; correct the name, "
            f"which looks like {_EXAMPLE}, or set HF_TOKEN if the model is private"
        )
    except Exception as error:  # The client passes on its HTTP library's errors, and the disk's.
        why = (
            "there is no such folder or cached copy, and the download failed: "
            f"{_brief(error.__cause__ or error)}. Check the name, the network and that HF_HOME "
            "can be written, or copy the model's files here and name their folder"
        )
    raise refusal(name, why)


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
