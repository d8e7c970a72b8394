"""A run's own Ray is started through some private names. These tests fail when an upgrade changes one."""

import gc
import inspect
import json
import os
import re
import tomllib
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

from search.on_ray import janitor
from search.on_ray.local_ray import local_ray


def test_ray_is_held_to_the_minor_release_that_is_tested():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    [allowed] = [each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "ray"]
    major, minor = map(int, metadata.version("ray").split(".")[:2])
    assert [f"{major}.{minor + step}.0" in allowed for step in (-1, 0, 1)] == [False, True, False]


def test_all_that_the_lean_node_overrides_is_still_there():
    from ray._private import node

    from search.on_ray.lean_ray import _LeanNode

    overridden = [name for name, member in vars(_LeanNode).items() if inspect.isfunction(member)]
    assert len(overridden) == 5 and all(hasattr(node.Node, name) for name in overridden)
    assert "allow_graceful" in inspect.signature(node.Node.kill_all_processes).parameters


@pytest.mark.ray
def test_a_runs_own_ray_starts_no_needless_process_and_its_workers_collect_rarely():
    with local_ray(cpus=1):
        import ray

        children = psutil.Process().children(recursive=True)
        programs = [each.cmdline() for each in children if janitor.MARK in each.environ()]
        commands = " ".join(map(" ".join, programs))
        threshold = ray.get(ray.remote(lambda: gc.get_threshold()[0]).remote())
    assert "raylet" in commands and threshold > 10_000
    assert not any(name in commands for name in ("monitor.py", "dashboard.py"))
    assert not any("agent" in word.lower() for each in programs for word in each[:3])


@pytest.mark.ray
def test_a_run_needs_no_agent_of_rays_and_tune_imports_no_tracker(toy):
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "AWS_SESSION_TOKEN": "inherited"}
    (toy.folder / "f.py").write_text(
        "import os\ndef train(config):\n    return len(os.environ['AWS_SESSION_TOKEN'])\n"
    )
    study = {"fixed": {"method": "./f.py:train"}, "metric": {"name": "size", "goal": "maximize"}, "seeds": 1}
    (toy.folder / "f.yaml").write_text(json.dumps(study))
    done = toy.command("run", "f.yaml", "--out", toy.out, "--workers", 1, "--wait", 120, env=timed)
    assert done.returncode == 0 and toy.trials()[0]["test_size"] == len("inherited")
    assert not re.search(r"\| +(mlflow|wandb)$", done.stderr, re.MULTILINE)
