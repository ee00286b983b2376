import pytest

from stream_nb import encoders
from tests.support.encoders import tiny_encoder


@pytest.fixture
def folder(tmp_path):
    return tiny_encoder(tmp_path / "tiny")


@pytest.fixture
def tables(tmp_path):
    return tmp_path / "assets"


@pytest.fixture
def start(tables, monkeypatch):
    """Loads an encoder as a new process would, with a cache of tables that is the test's own."""
    encoders._import_the_extra()
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tables)

    def load(name, encoding="full"):
        encoders._load.cache_clear()
        return encoders.load(str(name), encoding)

    yield load
    encoders._load.cache_clear()
