import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import psutil
import pytest

import search
from search.errors import StudyError
from search.on_ray.local_ray import local_ray
from tests.search.toy import EPISWEEP

pytestmark = pytest.mark.ray

TUNED = {"tune": {"lr": {"low": 0.001, "high": 0.1, "log": True}}, "search": {"trials": 6}}


@pytest.mark.needs("strace", "unshare", "ip")
def test_a_local_run_keeps_to_itself_and_agrees_with_a_run_without_ray(toy, missing):
    """From a folder whose files are named like our packages, in a namespace with no way out."""
    if subprocess.run(["unshare", "--net", "strace", "true"], capture_output=True).returncode:
        missing("needs the right to make a network namespace, and to trace a process")
    study = toy.study(
        compare={"method": ["tara_tml", "epinet"]}, variants={"a": {}, "b": {"train": "all"}}, **TUNED
    )
    elsewhere, home, trace = toy.folder / "elsewhere", toy.folder / "home", toy.folder / "trace"
    for folder in (elsewhere, home):
        folder.mkdir()
    for name in ("models.py", "search.py"):
        (elsewhere / name).write_text("raise SystemExit('the wrong module')")
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto",
        "-e",
        "signal=none",
        "-o",
        trace,
    ]
    command = [
        *traced,
        EPISWEEP,
        "run",
        "../study.yaml",
        "--out",
        "../out",
        "--workers",
        "2",
        "--threads",
        "1",
    ]
    done = subprocess.run(
        ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command],
        cwd=elsewhere,
        env=os.environ | {"HOME": str(home), "TOY_RUN": str(toy.folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "tara_tml" in done.stdout and "trials" in done.stderr

    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    marks = [(process.info["environ"] or {}).get("TOY_RUN") for process in psutil.process_iter(["environ"])]
    assert str(toy.folder) not in marks
    assert not list(home.iterdir())
    assert len({row["pid"] for row in toy.trials()}) <= 2 < len(toy.trials())

    shutil.rmtree(toy.folder / "cache")
    toy.run(study, toy.folder / "alone", threads=1)
    assert toy.scores() == toy.scores(toy.folder / "alone")
    for file in (toy.out / "predictions").iterdir():
        assert file.read_bytes() == (toy.folder / "alone" / "predictions" / file.name).read_bytes()


def test_workers_start_from_an_environment_with_a_space_in_its_path(toy):
    (toy.folder / "my projects").symlink_to(sys.prefix)
    command = [toy.folder / "my projects/bin/python", EPISWEEP, "run", toy.study(), "--out", toy.out]
    done = subprocess.run([*command, "--workers=1", "--wait=120"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class TestOnTwoLogicalGpus:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def ray():
        with local_ray(cpus=2, gpus=2):
            yield

    def test_trials_at_four_tenths_of_a_gpu_run_four_at_a_time(self, toy):
        # Every trial waits until four workers have begun one.
        method = toy.folder / "odd.py"
        wait = "while len({line.split()[1] for line in open(self.own.diary)}) < 4: time.sleep(0.05)"
        method.write_text(
            method.read_text().replace('self.note("start")', f'self.note("start")\n        {wait}')
        )
        toy.run(toy.odd_study(seeds=12), workers=None, gpus_per_trial=0.4, fuse=1)
        workers = {(row["pid"], row["gpu_ids"]) for row in toy.trials()}
        assert Counter(gpu for _, gpu in workers) == {"0": 2, "1": 2}

    def test_a_worker_that_outlives_the_mailbox_ends_without_an_error(self):
        import ray

        from search.on_ray.mailbox import start_mailbox
        from search.on_ray.trainable import WorkerTrainable

        worker = WorkerTrainable.__new__(WorkerTrainable)
        worker._mailbox, worker._number = start_mailbox(), 0
        ray.get(worker._mailbox.send.remote({0: "a job"}))
        assert worker._exchange(b"") == "a job"
        ray.kill(worker._mailbox)
        assert worker._exchange(b"") is None

    def test_a_killed_mailbox_stops_the_run_with_a_plain_sentence(self, toy, monkeypatch):
        import ray

        from search.on_ray.tune_run import TuneWorkers

        monkeypatch.setattr(TuneWorkers, "add", lambda self, *_: ray.kill(self._mailbox))
        stopped = toy.run(toy.study(), workers=1).stopped
        assert stopped == "the process that carries the workers' messages was killed, perhaps for its memory"

    def test_a_lost_worker_is_retried_and_a_deadly_trial_fails_alone(self, toy, monkeypatch):
        monkeypatch.setattr("search.running.dispatcher.MAX_LOSSES", 2)
        variants = {"once": {"act": "die_once"}, "always": {"act": "die", "diary": "none"}}
        result = toy.run(toy.odd_study(variants=variants, seeds=1), workers=2)
        assert (result.failed, result.stopped) == (1, None)
        assert [row["status"] for row in toy.trials()] == ["ok", "failed"]
        assert toy.trials()[0]["gpu_ids"] in ("0", "1")
        assert "its worker died 2 times" in search.status(toy.out).failures[0].error

    def test_a_deadly_trial_takes_none_of_its_group_with_it(self, toy):
        method = toy.folder / "odd.py"
        method.write_text(method.read_text().replace('self.own.act == "die" or', "self.own.pause == 1e-9 or"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("search.running.dispatcher.MAX_LOSSES", 1)
            toy.run(toy.odd_study(compare={"pause": [0.0, 1e-9, 2e-9]}, seeds=1), workers=1, fuse=3)
        assert [row["status"] for row in toy.trials()] == ["ok", "failed", "ok"]

    def test_a_trial_stuck_in_native_code_times_out(self, toy):
        toy.run(toy.odd_study({"act": "stick"}, seeds=1, search={"timeout": 1}), workers=1)
        assert "timed out" in toy.trials()[0]["error"]

    def test_a_worker_whose_gpu_is_spoilt_is_replaced(self, toy):
        method = toy.folder / "odd.py"
        ends = "lambda self, report: setattr(report, 'is_last', True)"
        spoil = f"import search.workers.worker as w; w.Worker._check_gpu = {ends}; raise"
        method.write_text(method.read_text().replace("raise RuntimeError", f"{spoil} RuntimeError"))
        toy.run(toy.odd_study(compare={"act": ["crash", "well"]}, seeds=1), workers=1)
        spoilt, fresh = toy.trials()
        assert (spoilt["status"], fresh["status"]) == ("failed", "ok") and spoilt["pid"] != fresh["pid"]

    def test_a_full_disk_stops_the_run_with_its_cause(self, toy, monkeypatch):
        def full(*arguments):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr("search.running.writer.write_records", full)
        assert "No space left" in toy.run(toy.study(), workers=1).stopped

    def test_more_workers_than_fit_are_refused(self, toy):
        with pytest.raises(StudyError, match="2 fit"):
            toy.run(toy.study(), workers=3, gpus_per_trial=1)

    def test_ray_client_is_refused_with_the_address_to_use(self, toy):
        with pytest.raises(StudyError, match=r"--address http://127\.0\.0\.1:8265"):
            toy.run(toy.study(), workers=None, address="ray://127.0.0.1:10001")

    def test_workers_that_never_come_are_reported_in_time(self, toy):
        import ray

        taken = ray.util.placement_group([{"GPU": 2}])
        ray.get(taken.ready())
        try:
            result = toy.run(toy.study(), workers=None, wait=2)
        finally:
            ray.util.remove_placement_group(taken)
        assert "no worker joined within 2 s" in result.stopped


def test_a_gpu_is_shared_by_the_job_and_idle_cores_take_the_heads(toy):
    """The trials that train the encoder hold the GPU's workers until a third worker has begun a trial."""
    method = toy.folder / "odd.py"
    wait = (
        'while self.own.flavour and len({n.split()[1] for n in open(self.own.diary) if "start" in n}) < 3: '
        "time.sleep(0.05)"
    )
    method.write_text(method.read_text().replace('self.note("start")', f'self.note("start")\n        {wait}'))
    variants = {"encoder": {"train": "all", "flavour": 1, "precision": "fp32", "epochs": 1}, "head": {}}
    toy.run(toy.odd_study(variants={"head": {}}, seeds=4), toy.folder / "features")
    toy.diary.unlink()
    with pytest.MonkeyPatch.context() as patch, local_ray(cpus=3, gpus=1):
        patch.setattr("search.placement.allocation._WORKERS_A_GPU", 2)
        patch.setattr("search.placement.groups.Placement.expected_seconds", lambda *_: 600.0)
        result = toy.run(toy.odd_study(variants=variants, seeds=4), workers=None, fuse=1)
    assert result.exit_code == 0
    records = search.Results(toy.out).trials.to_pylist()
    encoders, heads = ({(r["gpu_ids"], r["gpus"]) for r in records if r["cell"] == cell} for cell in (0, 1))
    assert encoders == {("0", 0.5)}
    assert (None, 0.0) in heads and heads <= {(None, 0.0), ("0", 0.5)}
