"""A laptop, a head and a worker, each in its own namespaces, from `ray up` to `ray down`; then a second
cluster, shaped like a cloud's, which carries on from a bucket.

The tests are the steps of one session, and run in order. The machines share no files.
"""

import json
import subprocess
import sys
import zipfile

import pytest

import search
from cluster import install
from cluster.storage import Folder
from search.store.records import read_records
from search.store.results import Results
from tests.cluster.machines import ADDRESSES, HOME, Machine, connect, until, why_impossible
from tests.cluster.mock_aws import KEY, REGION, SECRET
from tests.search.remote.project import slots, write_project

pytestmark = pytest.mark.cluster

STUDY = "project/studies/moods.yaml"
OUT = "my results/$(moods)"
DASHBOARD = "http://127.0.0.1:8265"
BUCKET = f"s3://results/moods?endpoint_override=laptop:5000&scheme=http&region={REGION}"
FOLLOW = ["episweep", "cluster", "logs", "--follow"]
KEYS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
UNTUNED = ["--set=tune=null", *(f"--env={name}" for name in KEYS)]


class Lab:
    def __init__(self, laptop, head, worker, head2, gpu):
        self.laptop, self.head, self.worker, self.head2, self.gpu = laptop, head, worker, head2, gpu

    def up(self, file, head, worker, *options):
        nodes = [f"--head={head.address}", f"--worker={worker.address}", "--ssh-user=root", "--ssh-key=key"]
        self.episweep("cluster", "init", "ssh", *nodes, f"--environment={sys.prefix}", "--to", file, *options)
        self.laptop.run("ray", "up", "--yes", file)

    def listening(self, node, port):
        return node.run("ss", "-Hltn", f"sport = {port}").stdout.splitlines()

    def episweep(self, *arguments, **options):
        return self.laptop.run("episweep", *arguments, **options)

    def jobs(self, *options):
        return json.loads(self.episweep("cluster", "list", "--format=json", *options).stdout)

    def wait_at_gate(self, *nodes):
        """Until each of these nodes is in the middle of a trial."""

        def arrived():
            return all((node.home / "gate" / "waiting").exists() for node in nodes)

        with self.laptop.running(*FOLLOW, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as follower:
            until(lambda: arrived() or follower.poll() is not None, "trials to start")
            assert arrived(), follower.stdout.read()

    def runs_ray(self, node):
        return "raylet" in node.run("sh", "-c", "cat /proc/[0-9]*/comm", status=None).stdout


@pytest.fixture(scope="module")
def lab(tmp_path_factory, small_encoder, missing):
    if reason := why_impossible():
        missing(reason)
    folder, machines = tmp_path_factory.mktemp("lab"), []
    try:
        machines += (Machine(name, folder / name) for name in ADDRESSES)
        connect(*machines)
        lab = Lab(*machines)
        laptop = lab.laptop
        for node in (lab.head, lab.worker):
            node.serve_ssh(laptop.key, CPU=1)
        zipfile.ZipFile(install.pack(folder / "packed")).extractall(laptop.file("/tmp/site"))
        laptop.environment |= {"PYTHONPATH": "/tmp/site", "GATE": f"{HOME}/gate", **KEYS}
        write_project(laptop.home / "project", small_encoder)
        lab.up("cluster.yaml", lab.head, lab.worker)
        yield lab
    finally:
        for machine in machines:
            machine.switch_off()


@pytest.fixture(scope="module")
def bucket(lab):
    """A moto server on the laptop, which every machine reaches."""
    server = ["python", "-m", "moto.server", "--host", lab.laptop.address, "--port", 5000]
    with lab.laptop.running(*server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        until(lambda: lab.listening(lab.laptop, 5000), "moto")
        lab.laptop.run("python", "-c", "import requests; requests.put('http://laptop:5000/results')")
        yield BUCKET


def test_both_nodes_join_with_the_laptops_versions(lab):
    checked = json.loads(lab.episweep("cluster", "check", "--wait=200", "--out", OUT, "--format=json").stdout)
    head, worker = checked["survey"]["nodes"]
    assert (head["host"], worker["host"], checked["problems"]) == ("head", "worker", [])
    assert head["versions"] == worker["versions"]
    assert head["versions"]["episweep"] == install.packed_fingerprint(lab.laptop.home / "cluster.install")


def test_the_dashboard_is_on_loopback_and_wants_the_token(lab):
    (listening,) = lab.listening(lab.head, 8265)
    assert "127.0.0.1:8265" in listening
    command = ["episweep", "cluster", "list", "--address", DASHBOARD]
    stranger = {"PYTHONPATH": f"{HOME}/.episweep/episweep/site", "RAY_AUTH_TOKEN_PATH": "/tmp/none"}
    assert "refused the token" in lab.head.run(*command, env=stranger, status=2).stderr


def test_an_output_that_cannot_be_written_is_reported_before_any_job(lab):
    refused = lab.episweep("cluster", "submit", STUDY, "--out", "/proc/results", status=2)
    assert "head: cannot write to /proc/results" in refused.stderr
    assert lab.jobs() == []


def test_trials_finish_on_both_nodes_and_can_be_pulled_while_the_study_runs(lab):
    for node in (lab.head, lab.worker):
        (node.home / "gate").mkdir()
        (node.home / "gate" / "ticket").touch()
    job = lab.episweep("cluster", "submit", STUDY, "--out", OUT, "--env=GATE").stdout.strip()
    lab.wait_at_gate(lab.head, lab.worker)
    until(lambda: len(read_records(Folder(lab.head.home / OUT))) == 2, "two records")
    assert [(each["id"], each["state"]) for each in lab.jobs()] == [(job, "running")]
    seen = json.loads(lab.episweep("status", "cluster.yaml", "--format=json").stdout)
    assert (seen["state"], seen["ok"]) == ("running", 2) and seen["seconds_left"] > 0
    assert "The study is running" in lab.episweep("pull", "cluster.yaml", "--to=pulled").stderr
    records = read_records(Folder(lab.laptop.home / "pulled")).to_pylist()
    assert {(record["host"], record["status"]) for record in records} == {("head", "ok"), ("worker", "ok")}


def test_a_study_is_stopped_and_resumed(lab):
    lab.episweep("cluster", "stop")
    assert Results(lab.head.home / OUT).manifest.state == "stopped"
    for node in (lab.head, lab.worker):
        until(lambda node=node: _nobody_waits(node), "the stopped trials to end")
    lab.episweep("cluster", "resume")
    lab.wait_at_gate(lab.head, lab.worker)
    assert [job["state"] for job in lab.jobs()] == ["stopped", "running"]


def _nobody_waits(node):
    sign = node.home / "gate" / "waiting"
    waited = sign.exists()
    sign.unlink(missing_ok=True)
    return not waited


def test_losing_the_worker_in_mid_trial_loses_nothing(lab):
    lab.worker.switch_off()
    (lab.head.home / "gate").rename(lab.head.home / "open gate")
    assert "weight_decay" in lab.episweep("cluster", "logs", "--follow").stdout
    records = read_records(Folder(lab.head.home / OUT)).to_pylist()
    assert len(records) == len({record["trial_id"] for record in records if record["status"] == "ok"}) == 8
    assert not (lab.worker.home / OUT).exists()


def test_the_pulled_tables_agree_with_a_local_runs(lab, tmp_path):
    search.run(lab.laptop.home / STUDY, tmp_path, workers=0, threads=1, progress=False)
    lab.episweep("pull", f"cluster.yaml:{OUT}", "--to=tables only", "--tables")
    lab.episweep("pull", "cluster.yaml", "--to=pulled")
    assert slots(lab.laptop.home / "pulled") == slots(tmp_path)
    expected = {file.name: file.read_text() for file in tmp_path.glob("tables/*.md")}
    assert expected
    for pulled in ("tables only", "pulled"):
        assert {
            name: (lab.laptop.home / pulled / "tables" / name).read_text() for name in expected
        } == expected
    assert Results(lab.laptop.home / "pulled").manifest.base == f"{HOME}/project/studies"


def test_features_were_cached_on_the_head_alone(lab):
    assert list(lab.head.home.glob(".cache/episweep/features-*/*"))
    assert not list(lab.worker.home.glob(".cache/episweep/features-*/*"))


def test_a_forwarded_dashboard_is_enough_to_run_a_study_and_to_pull(lab, bucket):
    forward = ["ssh", "-N", "-ikey", "-oStrictHostKeyChecking=accept-new", "-L8265:127.0.0.1:8265", "head"]
    options = [*UNTUNED, "--out", bucket, "--address", DASHBOARD, "--follow"]
    with lab.laptop.running(*forward):
        until(lambda: lab.listening(lab.laptop, 8265), "the tunnel")
        assert "4 trials ran" in lab.episweep("cluster", "submit", STUDY, *options).stdout
        assert "weight_decay" in lab.episweep("run", STUDY, "--out", OUT, "--address", DASHBOARD).stdout
        lab.episweep("pull", "--address", DASHBOARD, "--to=forwarded")
    assert slots(lab.laptop.home / "forwarded") == slots(lab.head.home / OUT)


def test_ray_down_stops_ray_and_the_results_stay(lab):
    assert lab.runs_ray(lab.head)
    lab.laptop.run("ray", "down", "--yes", "cluster.yaml")
    assert not lab.runs_ray(lab.head)
    assert "Ray does not answer" in lab.episweep("cluster", "list", status=2).stderr
    assert "Pulled 0 files" in lab.episweep("pull", f"cluster.yaml:{OUT}", "--to=pulled").stderr


def test_a_new_cluster_waits_for_a_gpu_carries_on_from_the_bucket_and_takes_itself_down(lab, bucket):
    lab.head.switch_off()
    lab.head2.serve_ssh(lab.laptop.key)
    lab.up("second.yaml", lab.head2, lab.gpu, "--name=second", "--idle-head", "--gpus=1")
    limits = ["--deadline=5m", "--max-cost=10", "--worker-price=1", "--down"]
    options = [*UNTUNED, "--set=seeds=3", "--out", bucket, "--cluster=second.yaml", *limits]
    job = lab.episweep("cluster", "submit", STUDY, *options).stdout.strip()
    with lab.laptop.running(*FOLLOW, "--cluster=second.yaml", stdout=subprocess.PIPE) as follower:
        assert any("waiting for workers" in line for line in follower.stdout)
    lab.gpu.serve_ssh(lab.laptop.key, CPU=1, GPU=1)
    until(lambda: not lab.runs_ray(lab.head2), "Ray to stop")

    lab.episweep("pull", bucket, "--to=from bucket")
    pulled = Folder(lab.laptop.home / "from bucket")
    log = pulled.read(f"logs/{job}.log").decode()
    assert "2 trials ran, 4 were done before" in log
    assert "the nodes cost about" in log
    assert "cannot count the workers" not in log
    records = read_records(pulled).to_pylist()
    assert [record["status"] for record in records] == ["ok"] * 6
    assert [record["gpus"] for record in records if record["host"] == "gpu"] == [0.25] * 2
