import os
import platform
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from cluster import install
from cluster.errors import ClusterError


@pytest.fixture
def node(tmp_path):
    """A node's home folder, with the packed install in its place."""
    home = tmp_path / "a home"
    install.pack(home / ".episweep/lab/install")
    return home


def shell(home, script):
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    return subprocess.run(["bash", "-c", script], env=environment, cwd=home, capture_output=True, text=True)


SET_UP = f"bash ~/.episweep/lab/install/setup_node.sh existing '{sys.prefix}'"


def test_pip_installs_the_wheel_and_a_wheel_install_packs_the_same_files(tmp_path):
    wheel = install.pack(tmp_path / "first")
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", site, wheel], check=True, capture_output=True)
    code = "import pathlib, cluster.install as i; print(i.__file__); i.pack(pathlib.Path('again'))"
    environment = {**os.environ, "PYTHONPATH": str(site)}
    used = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert used.startswith(str(site))
    assert (tmp_path / "again" / wheel.name).read_bytes() == wheel.read_bytes()
    assert (site / "bin" / "episweep").is_file()
    assert "cluster/launch/templates/aws.yaml.j2" in zipfile.ZipFile(wheel).namelist()


def test_the_nodes_get_this_machines_versions_with_any_build_of_torch(tmp_path):
    install.pack(tmp_path)
    pins = dict(line.split("==") for line in (tmp_path / "constraints.txt").read_text().split())
    assert pins["ray"] == metadata.version("ray")
    assert pins["torch"] == metadata.version("torch").split("+")[0]
    assert "episweep" not in pins
    assert (tmp_path / "python.txt").read_text().strip() == platform.python_version()


def test_the_fingerprint_follows_the_source_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "_ROOT", tmp_path)
    (tmp_path / "models" / "__pycache__").mkdir(parents=True)
    (tmp_path / "models" / "a.py").write_text("x = 1")
    first = install.fingerprint()
    (tmp_path / "models" / "__pycache__" / "a.py").touch()
    (tmp_path / "models" / "mine.safetensors").touch()
    assert install.fingerprint() == first
    (tmp_path / "models" / "a.py").write_text("x = 2")
    assert install.fingerprint() != first


def test_packing_leaves_a_folder_of_other_things_alone(tmp_path):
    (tmp_path / "constraints.txt").write_text("mine")
    with pytest.raises(ClusterError, match="not a packed install"):
        install.pack(tmp_path)
    assert (tmp_path / "constraints.txt").read_text() == "mine"


def test_an_existing_environment_runs_the_shipped_source(node):
    assert shell(node, SET_UP).returncode == 0
    found = shell(node, ". ~/.episweep/lab/activate.sh; python -c 'import cluster; print(cluster.__file__)'")
    assert Path(found.stdout.strip()) == node / ".episweep/lab/site/cluster/__init__.py"


def test_only_the_launchers_shells_gain_the_environment(node):
    for _ in range(2):
        shell(node, SET_UP)
    from ray.autoscaler._private.command_runner import _with_interactive

    ray = f"{sys.prefix}/bin/ray"
    assert ray in shell(node, " ".join(_with_interactive("command -v ray"))).stdout
    assert ray not in shell(node, ". ~/.bashrc; command -v ray").stdout
    assert (node / ".bashrc").read_text().count("case ") == 1


def test_an_environment_with_another_ray_is_refused(node):
    (node / ".episweep/lab/install/constraints.txt").write_text("ray==1.0.0\n")
    refused = shell(node, SET_UP)
    assert refused.returncode == 1
    assert f"has Ray {metadata.version('ray')}, and needs 1.0.0" in refused.stderr
