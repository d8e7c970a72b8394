"""When a rented head takes itself down, with a clock and jobs that the test sets."""

import subprocess
import time
from types import SimpleNamespace

import pytest

from cluster.jobs import Job
from cluster.onhead import idle, outputs, takedown
from cluster.onhead.busy import marking_busy
from cluster.storage import Folder
from search.store import schema
from tests.cluster.examples import example


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    head = SimpleNamespace(file=tmp_path / "ray_bootstrap_config.yaml", jobs=[], start=time.time(), minutes=0)
    head.file.write_text(example("aws"))
    monkeypatch.setattr(idle, "time", SimpleNamespace(time=lambda: head.start + 60 * head.minutes))
    monkeypatch.setattr(idle, "known_jobs", lambda: head.jobs)
    watch = idle.Watch()

    def stays_at(minutes):
        head.minutes = minutes
        return watch.reason_to_stay()

    head.stays_at = stays_at
    return head


def job(state, ended=None):
    return Job("a-job", state, 0, ended, None, "", {})


def test_the_time_counts_from_the_start_or_from_the_last_job(head):
    assert head.stays_at(59) and not head.stays_at(61)
    head.jobs = [job("running")]
    assert head.stays_at(500)
    head.jobs = [job("succeeded", head.start + 60 * 600)]
    assert head.stays_at(659) and not head.stays_at(661)


@pytest.mark.parametrize("text", [example("aws").replace("minutes: 60", "minutes: 0"), example("ssh")])
def test_zero_minutes_and_ones_own_machines_are_never_idle(head, text):
    head.file.write_text(text)
    assert head.stays_at(1e6)


def test_it_stays_for_results_until_all_their_trials_have_been_pulled(head, tmp_path):
    out = Folder(tmp_path / "out")
    for folder in (out, Folder(tmp_path / "a run with no trials")):
        outputs.note_output(folder)
    for name in ("first", "second"):
        out.write(f"trials/{name}.parquet", b"")
        assert head.stays_at(61) == f"it holds the only copy of {out.root}"
        subprocess.run(["bash", "-c", outputs.noting_pulled(out.list("trials"))], check=True)
        assert not head.stays_at(61)


def test_it_stays_for_results_that_no_run_has_noted(head, tmp_path):
    for name in (schema.MANIFEST, f"{schema.RECORDS}/first.parquet"):
        Folder(tmp_path / "runs/old").write(name, b"")
    assert head.stays_at(61) == f"it holds the only copy of {tmp_path}/runs/old"


def test_it_stays_for_a_job_of_which_ray_does_not_tell(head):
    with marking_busy():
        assert head.stays_at(500)
    assert head.stays_at(559) and not head.stays_at(561)


def test_a_takedown_first_saves_the_jobs_log_and_the_autoscalers(tmp_path, monkeypatch):
    (tmp_path / "monitor.log").write_text("VcpuLimitExceeded")
    jobs = SimpleNamespace(wait=lambda *_: None, all=lambda **_: [job("failed")], logs=lambda _: "stopped")
    out, saved = Folder(tmp_path / "out"), {}
    replaced = {
        "_RAYS_LOGS": tmp_path,
        "_PAUSE": 0,
        "local_jobs": lambda: jobs,
        "take_down": lambda: saved.update({name: out.read(name) for name in out.list()}),
    }
    for name, value in replaced.items():
        monkeypatch.setattr(takedown, name, value)
    takedown.main("a-job", out.root, "logs/a-job.log", takedown.ONLY_LOGS)
    assert len(out.list()) == 2 and not saved
    takedown.main("a-job", out.root, "logs/a-job.log")
    assert saved == {
        "logs/a-job.log": b"stopped",
        "logs/a-job.autoscaler.log": b"==> monitor.log <==\nVcpuLimitExceeded",
    }
