"""`make gpu-check` reports on every part, whatever becomes of it. CI also runs its tiny form whole."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.figures import Figure
from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check.parts import PARTS, IncompleteError, Part, Setup, run_part

MET, MISSED = Figure("first", "1", met=True), Figure("second", "2", met=False)


def meets(setup):
    yield MET


def misses(setup):
    yield MISSED


def raises(setup):
    yield MET
    raise ValueError("broken")


def crashes(setup):
    yield MET
    os._exit(9)


def lacks(setup):
    yield MET
    import no_such_library  # noqa: F401


def has_a_gap(setup):
    yield MET
    raise IncompleteError("a rival failed")


def stops_the_check(setup):
    Path(setup.data, "pid").write_text(str(os.getpid()))
    os.kill(os.getppid(), signal.SIGTERM)
    yield from hangs(setup)


def hangs(setup):
    time.sleep(600)
    yield MET


def part(function, **options):
    return Part(f"tests.test_gpu_check:{function.__name__}", 100, **options)


@pytest.fixture
def setup(tmp_path):
    return Setup(str(tmp_path), None, stand_in=False)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "check.json"


@pytest.fixture
def check(monkeypatch, setup, file):
    def with_parts(**parts):
        for name in list(PARTS):
            monkeypatch.delitem(PARTS, name)
        for name, each in parts.items():
            monkeypatch.setitem(PARTS, name, each)
        return command.check(setup, file)

    return with_parts


@pytest.mark.parametrize(
    ("function", "status", "reason"),
    [
        (raises, "failed", "broken"),
        (crashes, "failed", "9"),
        (lacks, "incomplete", "no_such_library"),
        (has_a_gap, "incomplete", "a rival failed"),
    ],
)
def test_a_part_that_ends_early_says_why_keeps_its_figures_and_spares_the_next(
    check, function, status, reason
):
    report = check(early=part(function), following=part(meets))
    early, following = report["parts"].values()
    assert (report["status"], early["status"], following["status"]) == (status, status, "ok")
    assert reason in early["reason"]
    assert [Figure(**figure) for figure in early["figures"]] == [MET]


def test_a_missed_target_fails_the_check_unless_it_is_one_of_speed(check):
    assert check(agreement=part(misses))["status"] == "failed"
    assert check(speed=part(misses, times=True))["status"] == "ok"


def test_a_check_that_is_stopped_leaves_the_parts_that_were_done_and_no_process(file, tmp_path):
    program = """
from tests.test_gpu_check import PARTS, command, meets, part, stops_the_check
PARTS.clear()
PARTS.update(first=part(meets), second=part(stops_the_check))
command.main()
"""
    arguments = [sys.executable, "-c", program, "--to", file, "--data", tmp_path]
    assert subprocess.run(arguments, cwd=Path(__file__).parents[1]).returncode == 128 + signal.SIGTERM
    report = json.loads(file.read_text())
    assert (report["status"], list(report["parts"])) == ("unfinished", ["first"])
    assert [Figure(**figure) for figure in report["parts"]["first"]["figures"]] == [MET]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_check_that_is_stopped_while_it_writes_leaves_the_last_whole_file(check, file, monkeypatch):
    write = Path.write_text

    def stopping(path, text, **options):
        if '"later"' in text:
            write(path, text[:20], **options)
            raise KeyboardInterrupt
        write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", stopping)
    with pytest.raises(KeyboardInterrupt):
        check(earlier=part(meets), later=part(meets))
    assert list(json.loads(file.read_text())["parts"]) == ["earlier"]


def test_a_part_is_ended_at_its_deadline(monkeypatch, setup):
    monkeypatch.setitem(PARTS, "slow", part(hangs))
    assert run_part("slow", setup, time.time())["reason"] == "it ran out of time"


def test_the_deadlines_add_up_to_under_ten_minutes():
    assert sum(each.seconds for each in PARTS.values()) < 10 * 60


def test_with_no_gpu_it_says_so_and_writes_its_file(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check", "--to", tmp_path / "check.json"],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.startswith("There is no GPU")) == (0, True), done.stderr
    report = json.loads((tmp_path / "check.json").read_text())
    assert (report["status"], list(report["parts"])) == ("no GPU", ["machine"])
