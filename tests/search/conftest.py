import subprocess

import pytest

from search.placement import machines, nvml
from tests import tiny
from tests.search import gpu_box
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


@pytest.fixture
def box(tmp_path, monkeypatch):
    """Makes a `Box` that this process and those that it starts take for the machine's GPUs."""

    def make(*cards, **facts):
        made = gpu_box.Box(tmp_path, cards, **facts)
        for name, value in made.environment.items():
            monkeypatch.setenv(name, value)
        gpu_box.install(monkeypatch.setattr)
        gpu_box.install_in_worker(monkeypatch.setattr)
        nvml.driver.cache_clear()
        return made

    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(machines, "_PCI", tmp_path / "pci")
    yield make
    nvml.driver.cache_clear()
