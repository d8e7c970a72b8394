"""What users' code prints is kept for each trial."""

import json
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import search
from cluster.storage import Folder
from search.workers import printed

CODE = """
import ctypes, logging, os, subprocess, sys, time

logger = logging.getLogger("chatty")


def chatty(config, seed):
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    print("print", seed)
    print("error", file=sys.stderr)
    logger.warning("logger")
    subprocess.run(["echo", "child"])
    sys.stdout.write("unended ")
    ctypes.CDLL(None).printf(b"native")
    return 1


def quiet(config):
    return 1


def flood(config):
    print("first")
    for line in range(3000):
        print("x" * 1000)
    deadline = time.monotonic() + 60
    while os.fstat(1).st_size > 2**20:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    print("y" * 300_000, "\\nlast")
    return 1


def broken(config):
    for step in range(30):
        print("step", step)
    print("10%\\r50%\\r\\x1b[2J90%")
    if config.get("dies"):
        os._exit(9)
    raise ValueError("no good")
"""


def study(toy, name, **fixed):
    (toy.folder / "code.py").write_text(CODE)
    content = {"fixed": {"method": f"./code.py:{name}"} | fixed, "metric": "accuracy", "seeds": 2}
    (toy.folder / "study.yaml").write_text(json.dumps(content))
    return toy.folder / "study.yaml"


def logs(toy, out=None):
    return [((out or toy.out) / "logs" / f"{trial['trial_id']}.log").read_text() for trial in toy.trials()]


def open_files(toy):
    """The study's, logs and copies of the output. Not Parquet, which stays open a moment after it is read."""
    own = (str(toy.folder), os.path.realpath("/dev/fd/1"), os.path.realpath("/dev/fd/2"))
    found = []
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):
            found.append(os.path.realpath(descriptor))
    found = [file for file in found if ".parquet" not in file]
    return Counter(file for file in found if file.startswith(own) or file.endswith("/log (deleted)"))


@pytest.fixture(params=["here", "elsewhere"])
def anywhere(request, monkeypatch):
    """Elsewhere, the worker has only reading and writing whole files, as with a bucket or another node."""
    if request.param == "elsewhere":
        monkeypatch.setattr(Folder, "local_path", lambda *_: None)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_each_trial_has_all_that_it_printed_and_standard_output_has_none(toy, capfd, anywhere, workers):
    before, descriptors = (sys.stdout, sys.stderr, os.fstat(1).st_ino), open_files(toy)
    toy.run(study(toy, "chatty"), workers=workers)
    assert logs(toy) == [f"print {seed}\nerror\nlogger\nchild\nunended native" for seed in (0, 1)]
    shown = capfd.readouterr()
    assert (shown.out, "".join(logs(toy)) in shown.err) == ("", not workers)
    assert workers or before == (sys.stdout, sys.stderr, os.fstat(1).st_ino)
    assert workers or open_files(toy) == descriptors


def test_silence_leaves_no_file(toy, anywhere):
    toy.run(study(toy, "quiet"))
    assert not Folder(toy.out).list("logs")


def test_a_flood_is_cut_while_it_runs_and_keeps_its_start_and_end(toy, anywhere):
    assert toy.run(study(toy, "flood"), overrides=["seeds=1"]).exit_code == 0
    [text] = logs(toy)
    assert len(text) == printed.FIRST_BYTES + printed.LAST_BYTES
    assert text.startswith("first\nxxx") and text.endswith("yyy \nlast\n") and "left out the middle" in text


@pytest.mark.parametrize("dies", [False, pytest.param(True, marks=pytest.mark.ray)])
def test_a_failure_shows_its_last_lines(toy, dies):
    path = study(toy, "broken", dies=dies)
    ran = toy.command("run", path, "--out", toy.out, "--set=seeds=1", f"--workers={int(dies)}")
    lines = [*(f"step {step}" for step in range(21, 30)), "90%"]
    shown = "".join(f"\n    {line}" for line in lines)
    assert (ran.returncode, shown in ran.stderr, shown in toy.command("status", toy.out).stdout) == (
        1,
        True,
        True,
    )
    assert search.status(toy.out).failures[0].printed == lines
    assert "step 29" in search.status(toy.out)._repr_html_()


def test_fused_heads_each_get_their_groups_log(toy):
    (toy.folder / "odd.py").write_text(
        (toy.folder / "odd.py").read_text().replace('self.note("start")', 'print("up")')
    )
    toy.run(toy.odd_study(seeds=3), fuse=3)
    assert logs(toy) == ["up\n" * 3] * 3


def test_pull_brings_logs_and_renews_those_that_grew(toy):
    toy.run(study(toy, "chatty"))
    search.pull(toy.out, toy.folder / "pulled")
    with next((toy.out / "logs").iterdir()).open("a") as file:
        file.write("more")
    assert search.pull(toy.out, toy.folder / "pulled").files == 1
    assert logs(toy, toy.folder / "pulled") == logs(toy)
