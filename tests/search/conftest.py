import subprocess

import pytest

from tests import tiny
from tests.search.toy import Toy


@pytest.fixture(scope="session")
def toy_encoder(tmp_path_factory):
    return tiny.build_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def booktabs(missing):
    """A minimal TeX has pdflatex without it."""
    if subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        missing("needs LaTeX's package booktabs")


@pytest.fixture
def toy(tmp_path, toy_encoder, monkeypatch):
    monkeypatch.setenv("EPISWEEP_CACHE", str(tmp_path / "cache"))
    return Toy(tmp_path, toy_encoder)
