"""Kills the driver or a worker at seeded random moments, over real Ray. `pytest -m long` kills 30 times."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import search
from cluster.storage import Folder
from search.store.records import read_records
from tests.search.toy import EPISWEEP

pytestmark = [pytest.mark.ray, pytest.mark.timeout(3000)]

BLOWS = ("worker", "driver", "worker", "interrupt", "driver", "driver early", "terminate")


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def processes_of(toy):
    found = psutil.process_iter(["environ", "status"])
    return [
        p
        for p in found
        if (p.info["environ"] or {}).get("TOY_RUN") == str(toy.folder) and p.info["status"] != "zombie"
    ]


def records(toy):
    return read_records(Folder(toy.out)).to_pylist()


def check_every_file_opens(toy):
    for path in toy.out.rglob("*.parquet"):
        pq.read_table(path)
    for path in toy.out.rglob("*.safetensors"):
        load_file(path)
    if (toy.out / "manifest.json").exists():
        search.table(toy.out)


@pytest.mark.parametrize("kills", [4, pytest.param(30, marks=pytest.mark.long)])
def test_no_kill_loses_or_repeats_a_trial(toy, kills):
    study = toy.odd_study(
        {"pause": 0.03, "epochs": 6},
        compare={"flavour": list(range(kills))},
        tune={"lr": {"low": 0.001, "high": 0.1, "log": True}},
        search={"trials": 6, "generation": 2, "checkpoint_every": 0.05},
        seeds=3,
    )
    chance, driver, finished = random.Random(kills), None, []

    def start():
        command = [EPISWEEP, "run", study, "--out", toy.out, "--workers", "2"]
        environment = os.environ | {"TOY_RUN": str(toy.folder)}
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)

    try:
        for blow in (BLOWS * kills)[:kills]:
            driver, steps = driver or start(), len(toy.noted("step"))
            if blow == "driver early":
                time.sleep(chance.uniform(0, 8))
            else:
                steps += chance.randint(1, 50)
                wait_until(lambda steps=steps: len(toy.noted("step")) >= steps, "training")
                time.sleep(chance.uniform(0, 0.2))
            assert driver.poll() is None
            if blow == "worker":
                with suppress(ProcessLookupError):
                    os.kill(int(toy.noted("step")[-1][0]), signal.SIGKILL)
                continue
            if blow == "interrupt":
                os.killpg(driver.pid, signal.SIGINT)  # As a terminal does.
                assert driver.wait(120) == 1
            if blow == "terminate":
                driver.terminate()
                assert driver.wait(120) == 1
            driver.kill()
            driver.wait()
            driver = None
            wait_until(lambda: not processes_of(toy), "the run's processes to end", 60)
            check_every_file_opens(toy)
            assert all(record in records(toy) for record in finished)
            finished = records(toy)
        driver = driver or start()
        assert driver.wait(1200) == 0
    finally:
        if driver:
            driver.kill()

    check_every_file_opens(toy)
    assert all(record in records(toy) for record in finished)
    assert Counter(record["trial_id"] for record in records(toy)) == dict.fromkeys(toy.scores(), 1)
    assert len(toy.scores()) == kills * 9
    # Each kill may cost the trials that the two workers had in hand, and no more.
    assert len(toy.noted("start")) <= kills * 9 + kills * 6
    assert not list(toy.out.rglob("*.partial")) and not list(toy.out.glob("checkpoints/*"))
    unbroken = toy.run(study, toy.folder / "unbroken")
    assert search.table(toy.out).to_arrow() == unbroken.table.to_arrow()
    assert toy.scores() == toy.scores(toy.folder / "unbroken")


def test_sigterm_to_every_process_of_a_run_stops_it_as_ctrl_c_does(toy):
    """A job scheduler signals them all, Ray's too."""
    command = [EPISWEEP, "run", toy.odd_study({"act": "sleep"}, seeds=1), "--out", toy.out, "--workers", "1"]
    environment = os.environ | {"TOY_RUN": str(toy.folder)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as driver:
        try:
            wait_until(lambda: toy.noted("start"), "the trial")
            for process in processes_of(toy):
                with suppress(psutil.Error):
                    process.terminate()
            said = driver.communicate(timeout=120)[1]
        finally:
            driver.kill()
    assert driver.returncode == 1 and "The run stopped: it was interrupted" in said, said
    assert "SIGTERM received" not in said and "Traceback" not in said
    assert search.status(toy.out).state == "stopped" and records(toy) == []
    wait_until(lambda: not processes_of(toy), "the run's processes to end", 60)


def test_a_slurm_job_keeps_to_its_one_core_and_the_next_job_goes_on_after_its_sigterm(toy):
    study = toy.odd_study({"pause": 0.1}, seeds=8)
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "4000"}
    environment = os.environ | job | {"TOY_RUN": str(toy.folder)}
    command = [EPISWEEP, "run", study, "--out", toy.out, "--fuse", "1"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as driver:
        try:
            wait_until(lambda: records(toy), "a finished trial")
            for process in processes_of(toy):
                with suppress(psutil.Error):
                    process.terminate()
            assert driver.wait(120) == 1
        finally:
            driver.kill()
    assert len({(record["pid"], record["threads"]) for record in records(toy)}) == 1
    assert len({pid for pid, _ in toy.noted("start")}) == records(toy)[0]["threads"] == 1
    finished = len(records(toy))
    assert toy.run(study, fuse=1, threads=1).trained == 8 - finished > 0
    toy.run(study, toy.folder / "unbroken", fuse=1, threads=1)
    assert toy.scores() == toy.scores(toy.folder / "unbroken")
