import os
import platform
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

import search
from cluster import install
from cluster.errors import ClusterError
from cluster.onhead.busy import marking_busy
from tests.search.remote.project import slots, write_project
from tests.tiny import build_encoder


@pytest.fixture
def node(tmp_path):
    """A node's home folder, with the packed install in its place."""
    home = tmp_path / "a home"
    install.pack(home / ".episweep/lab/install")
    return home


@pytest.fixture
def shell(bare_path):
    def run(home, script, **variables):
        environment, command = {"HOME": str(home), "PATH": bare_path, **variables}, ["bash", "-c", script]
        return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)

    return run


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
    assert (tmp_path / "python.txt").read_text().strip() == platform.python_version().rpartition(".")[0]


@pytest.mark.parametrize(
    ("torch", "asked", "build"),
    [
        ("2.13.0+cu126", "", "cu126"),
        ("2.13.0+cpu", "", None),
        ("2.13.0", "", None),
        ("2.13.0+cu130", "cpu", "cpu"),
    ],
)
def test_a_new_environment_gets_this_machines_build_of_torch_if_that_is_for_gpus(
    tmp_path, shell, monkeypatch, torch, asked, build
):
    monkeypatch.setattr(install.metadata, "version", lambda name: torch)
    install.pack(tmp_path / ".episweep/lab/install")
    uv = tmp_path / ".episweep/lab/uv/uv"
    uv.parent.mkdir()
    uv.write_text('#!/bin/sh\necho "$@"\n[ "$1" != venv ] || mkdir "$4"\n')
    uv.chmod(0o755)
    said = shell(
        tmp_path, f"UV_TORCH_BACKEND={asked} bash ~/.episweep/lab/install/setup_node.sh new aws"
    ).stdout
    assert f"venv --python {install.python_version()} " in said
    assert re.findall(r"--torch-backend (\w+)", said) == ([build] if build else [])


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_node_builds_its_own_environment_and_runs_a_study_in_it(node, shell, tmp_path):
    """It downloads every library. The variables of uv, such as UV_FIND_LINKS, are passed on."""
    (node / ".episweep/lab/uv").mkdir()
    (node / ".episweep/lab/uv/uv").symlink_to(Path(sys.executable).with_name("uv"))
    (node / "python").symlink_to(Path(sys.executable).resolve().parent)
    passed = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "SSL_CERT_"))}
    study = write_project(node / "project", build_encoder(tmp_path / "encoder"))
    script = f"""set -e
        PATH=~/python:$PATH bash ~/.episweep/lab/install/setup_node.sh new aws iniconfig
        . ~/.episweep/lab/activate.sh
        python -c 'import boto3, iniconfig, cluster.install as i; print(i.__file__, i.fingerprint())'
        python -c 'import ray, torch; print("versions", ray.__version__, torch.__version__)'
        episweep run {study.relative_to(node)} --out out --workers 1
    """
    done = shell(node, script, **passed)
    assert done.returncode == 0, done.stderr
    assert re.search(f"{node}/.episweep/lab/env/.*install.py {install.fingerprint()}", done.stdout)
    assert f"versions {metadata.version('ray')} {metadata.version('torch').partition('+')[0]}" in done.stdout
    assert [status for status, _ in slots(node / "out").values()] == ["ok"] * 8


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


def test_an_existing_environment_runs_the_shipped_source(node, shell):
    assert shell(node, SET_UP).returncode == 0
    found = shell(node, ". ~/.episweep/lab/activate.sh; python -c 'import cluster; print(cluster.__file__)'")
    assert Path(found.stdout.strip()) == node / ".episweep/lab/site/cluster/__init__.py"


def test_only_the_launchers_shells_gain_the_environment(node, shell):
    for _ in range(2):
        shell(node, SET_UP)
    from ray.autoscaler._private.command_runner import _with_interactive

    ray = f"{sys.prefix}/bin/ray"
    assert ray in shell(node, " ".join(_with_interactive("command -v ray"))).stdout
    assert ray not in shell(node, ". ~/.bashrc; command -v ray").stdout
    assert (node / ".bashrc").read_text().count("case ") == 1


@pytest.mark.parametrize(
    "change", ["echo other > ~/.episweep/lab/install/fingerprint.txt;", "UV_TORCH_BACKEND=cpu"]
)
def test_while_a_job_runs_another_set_up_is_refused_and_undone(node, shell, monkeypatch, change):
    monkeypatch.setenv("HOME", str(node))
    launch = node / "ray_bootstrap_config.yaml"
    launch.write_text("first")
    assert shell(node, SET_UP).returncode == 0
    launch.write_text("second")
    with marking_busy():
        refused = shell(node, f"{change} {SET_UP}")
        assert refused.returncode == 1 and "a job is running" in refused.stderr
        assert install.packed_fingerprint(node / ".episweep/lab/install") == install.fingerprint()
        assert launch.read_text() == "first" and shell(node, SET_UP).returncode == 0


def test_windows_is_refused_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr("cluster.errors.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(ClusterError, match="WSL"):
        install.pack(tmp_path)
    with pytest.raises(ClusterError, match="WSL"):
        search.run("demo", tmp_path / "out")


def test_an_environment_with_another_ray_is_refused(node, shell):
    (node / ".episweep/lab/install/constraints.txt").write_text("ray==1.0.0\n")
    refused = shell(node, SET_UP)
    assert refused.returncode == 1
    assert f"has Ray {metadata.version('ray')}, and needs 1.0.0" in refused.stderr
