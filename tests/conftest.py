"""Fixtures for every package's tests."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# pytest imports readline, which sets this behind `os.environ`. Commands would then wrap their tables by it.
os.unsetenv("COLUMNS")

# `make gpu-check` installs nothing, and its tests can do without Hypothesis.
with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
    settings.load_profile("seeded")

SECOND_DEVICE = "tests.second_device.device"
MACHINES_PATH = os.environ["PATH"]
ON_ANY_MACHINE = """
    awk base64 basename bash cat chmod cksum cmp cp cut dirname echo env false find grep head hostname ln ls
    mkdir mv readlink realpath rm sed seq sh sleep sort stat tail tar touch tr true uname wc xargs
"""
"""The programs that a test may run without the marker `needs`."""


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "cuda", "gpu"),
        help="where the tests of models run; gpu is the stand-in of tests/second_device. "
        "By default cuda, if there is one.",
    )


def _device(config):
    return config.getoption("device") or ("cuda" if import_module("torch").cuda.is_available() else "cpu")


def pytest_configure(config):
    if config.getoption("device") == "gpu":
        import_module(SECOND_DEVICE)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The second device cannot be unregistered, so its tests run only in a process that asks for it."""
    for item in items:
        needs = "second" in item.fixturenames or (
            item.get_closest_marker("gpu") and _device(config) != "cuda"
        )
        if needs or (item.get_closest_marker("both_devices") and config.getoption("device") == "gpu"):
            item.add_marker("second_device")
    if config.getoption("device") == "gpu":
        return
    if SECOND_DEVICE in sys.modules:
        raise pytest.UsageError(f"a test file imports {SECOND_DEVICE}; use the fixture `second` instead")
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("second_device")])
    items[:] = [item for item in items if not item.get_closest_marker("second_device")]


@pytest.fixture(scope="session")
def device(pytestconfig):
    return _device(pytestconfig)


@pytest.fixture(scope="session")
def second():
    """The second device's module. A test that takes it has the marker `second_device`."""
    return import_module(SECOND_DEVICE)


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def missing():
    """Skips a test whose needs are not met, with the reason. In CI it fails instead."""
    return _missing


@cache
def _bare_path():
    folder = tempfile.mkdtemp(prefix="programs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in ON_ANY_MACHINE.split():
        if found := shutil.which(name, path=MACHINES_PATH):
            Path(folder, name).symlink_to(found)
    return folder


@pytest.fixture(scope="session")
def bare_path():
    """A PATH with only the programs that any machine has."""
    return _bare_path()


@pytest.fixture(scope="session")
def gnu_tools():
    """For tests in which this machine stands in for a head, which runs Linux."""
    for name in ("find", "tar"):
        if b"GNU" not in subprocess.run([name, "--version"], capture_output=True).stdout:
            _missing(f"needs GNU {name}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """CI has many programs that a fresh machine lacks, so it hides them from a test that declares none."""
    needs = [name for marker in item.iter_markers("needs") for name in marker.args]
    if absent := [name for name in needs if not shutil.which(name, path=MACHINES_PATH)]:
        _missing(f"needs {' and '.join(absent)}")
    if os.environ.get("CI"):
        os.environ["PATH"] = MACHINES_PATH if needs or item.get_closest_marker("cluster") else _bare_path()


@pytest.fixture(scope="session")
def real_data(missing):
    """The folder of real data sets: EPISWEEP_TEST_DATA, or shared/data beside the repository."""
    folder = Path(os.environ.get("EPISWEEP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        missing(f"no real data in {folder}; set EPISWEEP_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def real_encoder(missing):
    """Downloads a pretrained encoder, and gives its name back."""

    def fetch(name):
        from huggingface_hub import snapshot_download

        try:
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"])
        except Exception as error:
            missing(f"cannot download {name}: {error}")
        return name

    return fetch


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests out of the user's feature cache, and out of the record of code that the user has run."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["EPISWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
