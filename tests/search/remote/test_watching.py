import json
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import search
from cluster.storage import Folder
from search.remote import pulling, watching
from search.store.lock import locked
from tests.synthetic import LR, build


@pytest.fixture
def commands(monkeypatch, gnu_tools):
    """A head that is this machine's shell. Gives what it was asked to run."""
    asked = []

    def run(command):
        asked.append(command)
        return subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout

    monkeypatch.setattr(pulling, "HeadNode", lambda cluster, address: nullcontext(SimpleNamespace(run=run)))
    return asked


@pytest.mark.parametrize("is_summed_up", [True, False])
def test_an_output_on_the_head_has_the_status_that_it_has_there(toy, commands, monkeypatch, is_summed_up):
    keys = {"compare": {"shots": [1, 9]}, "tune": {"lr": [0.01, 0.1]}, "decide": {"margin": 0.01, "most": 4}}
    toy.run(toy.study(seeds=1, **keys))
    for file in [] if is_summed_up else (toy.out / "scores").rglob("*.parquet"):
        file.unlink()
    assert search.status(f"cluster.yaml:{toy.out}") == search.status(toy.out)
    assert any("predictions/" in command for command in commands) != is_summed_up
    monkeypatch.setattr(pulling.submissions, "find", lambda head: SimpleNamespace(out=str(toy.out)))
    assert (
        search.status("cluster.yaml")
        == search.status(address="http://127.0.0.1:8265")
        == search.status(toy.out)
    )


def test_a_failure_on_the_head_shows_its_last_lines(toy, commands):
    (toy.folder / "code.py").write_text("def train(config):\n    print('so far')\n    raise ValueError")
    toy.run({"fixed": {"method": f"{toy.folder}/code.py:train"}, "metric": "accuracy"})
    assert search.status(f"cluster.yaml:{toy.out}").failures[0].printed == ["so far"]


@pytest.mark.parametrize("place", ["", "cluster.yaml:"])
def test_a_watch_waits_for_the_study_and_ends_with_its_run(tmp_path, commands, monkeypatch, place):
    def run():
        with locked(Folder(tmp_path)):
            answers = iter([0.5, "pending", "pending"])
            build(tmp_path, {}, lambda trial: next(answers), space=LR, trials=2, seeds=1, state="running")
            yield
            build(tmp_path, {}, lambda trial: 0.7, space=LR, trials=2, seeds=1)
        yield

    steps = run()
    monkeypatch.setattr(watching, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: next(steps)))
    first, last = search.watch(f"{place}{tmp_path}")
    assert (first.state, first.ok, first.best) == ("running", 1, 0.5) and first.seconds_left > 0
    assert (last.state, last.ok, last.best, last.seconds_left) == ("done", 3, 0.7, None)
    fetched = [word for command in commands for word in command.split() if word.startswith("trials/")]
    assert len(fetched) == len(set(fetched)) == 2 * bool(place)


@pytest.mark.parametrize(("state", "code"), [("done", 0), ("stopped", 1), ("running", 1)])
def test_a_watch_exits_as_the_run_did(toy, state, code):
    build(toy.out, {}, lambda trial: 0.5, state=state)
    done = toy.command("status", toy.out, "--watch", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (code, 6)
