import re
import shutil
import subprocess
import sys

import onnx
import pytest

from stream_nb import encoders
from stream_nb.errors import InputError
from tests.support.encoders import network, tiny_encoder
from tests.support.hub import NAME, serving


@pytest.fixture
def hub(start, tmp_path, monkeypatch):
    from huggingface_hub import constants

    with serving(tmp_path / "repository") as server:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def split(folder, location, seed=0):
    """Leaves the graph at the top of the folder, and its weights in a file beside it."""
    shutil.rmtree(folder / "onnx", ignore_errors=True)
    (folder / location).unlink(missing_ok=True)
    onnx.save(network(seed), folder / "model.onnx", save_as_external_data=True, location=location)
    return folder


def test_the_package_imports_none_of_the_extra():
    code = "import sys, stream_nb.encoders; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnxruntime", "tokenizers", "huggingface_hub", "scipy"} & set(imported)


@pytest.mark.parametrize("library", ["onnxruntime", "tokenizers", "huggingface_hub"])
def test_a_missing_extra_is_named(start, folder, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=re.escape("pip install 'stream-nb[embeddings]'")):
        start(folder)


def test_an_encoder_is_loaded_once(start, folder):
    assert start(folder) is encoders.load(str(folder), "full")


def test_the_digest_follows_the_files_and_the_encoding(start, folder, tmp_path):
    digests = [start(folder).digest, start(folder, "static").digest]
    assert start(shutil.copytree(folder, tmp_path / "copy")).digest == digests[0]
    digests.append(start(tiny_encoder(folder, seed=1)).digest)
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("cash", "coin"))
    digests.append(start(folder).digest)
    digests += [start(split(folder, "weights.bin", seed)).digest for seed in (0, 1)]
    assert len(set(digests)) == 6
    assert all(re.fullmatch("[0-9a-f]{16}", it) for it in digests)


@pytest.mark.parametrize("file", ["onnx/model.onnx", "tokenizer.json", "1_Pooling/config.json"])
@pytest.mark.parametrize("content", [b"", b"\xff nonsense", b"[1]"])
@pytest.mark.parametrize("encoding", ["full", "static"])
def test_a_corrupt_file_is_named(start, folder, file, content, encoding):
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_bytes(content)
    with pytest.raises(InputError, match=f"cannot use .*{file}: .*replace it"):
        start(folder, encoding)


def test_another_models_tokenizer_is_refused(start, folder):
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"the": 4', '"the": 4, "more": 500'))
    with pytest.raises(InputError, match="cannot use"):
        start(folder)


@pytest.mark.parametrize(
    ("file", "message"),
    [("onnx/model.onnx", "no ONNX weights"), ("tokenizer.json", "no tokenizer")],
)
def test_a_missing_file_is_named(start, hub, file, message):
    (hub.folder / file).unlink()
    for name in hub.folder, NAME:
        with pytest.raises(InputError, match=message):
            start(name)


@pytest.mark.parametrize("name", ["./absent", "~/absent/tiny", "/absent", "models/absent/tiny"])
def test_a_missing_folder_is_not_sought_on_the_hub(start, hub, name):
    with pytest.raises(InputError, match="no such folder; correct the path"):
        start(name)
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("someone/else", "no such model on the hub"),
        ("no name!", "no such model on the hub"),
        (f"{NAME}@v2", "no such revision"),
        (__file__, "it is a file"),
    ],
    ids=["model", "malformed", "revision", "file"],
)
def test_a_wrong_name_is_explained(start, hub, name, message):
    with pytest.raises(InputError, match=message):
        start(name)


@pytest.mark.parametrize("name", [NAME, f"{NAME}@v1"])
def test_only_the_needed_files_are_downloaded(start, hub, name):
    for other in "onnx/model_quantized.onnx", "model.safetensors", "model.onnx":
        (hub.folder / other).write_text(other)
    assert start(name).digest == start(hub.folder).digest
    fetched = {it.split("/", 5)[5] for it in hub.requests if "/resolve/" in it}
    assert fetched == {"onnx/model.onnx", "tokenizer.json"}


@pytest.mark.parametrize("external", [False, True])
def test_a_cached_copy_asks_nothing_of_the_hub_and_stays_as_it_is(start, hub, external):
    if external:
        split(hub.folder, "model.onnx_data")
    digest = start(NAME).digest
    assert digest == start(hub.folder).digest
    tiny_encoder(hub.folder, seed=1)
    hub.requests.clear()
    assert start(NAME).digest == digest
    assert not hub.requests


@pytest.mark.parametrize("file", ["model.onnx", "tokenizer.json", "config.json"])
def test_an_unfinished_download_is_finished(start, hub, tmp_path, file):
    (hub.folder / "1_Pooling").mkdir()
    (hub.folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    digest = start(NAME).digest
    (path,) = (tmp_path / "cache").rglob(file)
    path.unlink()
    assert start(NAME).digest == digest


def test_with_no_network_and_no_copy_the_error_says_what_to_do(start, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"download failed: .*offline.*name their folder"):
        start(NAME)
    assert not hub.requests
