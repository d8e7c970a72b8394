import pytest

from tests import tiny
from tests.search.toy import Toy


@pytest.fixture(scope="session")
def toy_encoder(tmp_path_factory):
    return tiny.build_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def toy(tmp_path, toy_encoder, monkeypatch):
    monkeypatch.setenv("EPISWEEP_CACHE", str(tmp_path / "cache"))
    return Toy(tmp_path, toy_encoder)
