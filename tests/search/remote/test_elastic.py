"""A first day in a cloud: the file of `init aws`, Ray's real launcher and autoscaler, and a mock of EC2.

The tests are the steps of one session, and run in order. No machine can reach the hub.
"""

import json
import shutil
import sys
import zipfile

import pytest

from cluster import install
from cluster.storage import Folder
from search.store.records import read_records
from tests.cluster.machines import HOME, Machine, connect, until, why_impossible
from tests.cluster.mock_cloud import MockCloud
from tests.search.remote.project import slots, write_project
from tests.tiny import in_hub_cache

pytestmark = pytest.mark.cluster

STUDY = ["project/studies/moods.yaml", "--set=fixed.encoder=lab/tiny", "--set=search.trials=4"]
LIMIT = 6
FULL_DISK = "[ ! -e ~/full ] || { echo 'error: No space left on device'; exit 1; }"


class Day:
    def __init__(self, laptop, cloud):
        self.laptop, self.cloud, self.nodes = laptop, cloud, {}

    @property
    def head(self):
        return self.cloud.machines[self.cloud.instances("head")[0]]

    def episweep(self, *arguments, **options):
        return self.laptop.run("episweep", *arguments, **options)

    def up(self, *edits):
        file = self.laptop.home / "cluster.yaml"
        for old, new in edits:
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
        return self.laptop.run("ray", "up", "--yes", file.name)

    def log(self):
        """Of the job that wrote last."""
        logs = self.head.file("/tmp/ray").glob("session_2*/logs/job-driver-moods-*.log")
        return max(logs, key=lambda path: path.stat().st_mtime).read_text()

    def boot(self, name, prepare=lambda node: (node.home / "gate").mkdir()):
        instance = next(each for each in self.cloud.instances("worker") if each not in self.cloud.machines)
        self.nodes[name] = instance, self.cloud.boot(instance, prepare)

    def wait_at_gate(self, name):
        until((self.nodes[name][1].home / "gate" / "waiting").exists, f"a trial on the {name} node")

    def open_gate(self, name):
        home = self.nodes[name][1].home
        (home / "gate").rename(home / "open gate")


@pytest.fixture(scope="module")
def day(tmp_path_factory, small_encoder, missing):
    if reason := why_impossible():
        missing(reason)
    folder = tmp_path_factory.mktemp("day")
    laptop = Machine("laptop", folder / "laptop")
    try:
        connect(laptop)
        zipfile.ZipFile(install.pack(folder / "packed")).extractall(laptop.file("/tmp/site"))
        laptop.environment |= {"PYTHONPATH": "/tmp/site", "GATE": f"{HOME}/gate"}
        write_project(laptop.home / "project", small_encoder)
        in_hub_cache(laptop.home / ".cache/huggingface/hub", "lab/tiny", small_encoder)
        with MockCloud(laptop, folder).running() as cloud:
            day = Day(laptop, cloud)
            image = next(each.id for each in cloud.ec2.describe_images(owners=["amazon"]))
            day.episweep(
                *("cluster", "init", "aws", "--ssh-from=203.0.113.7", "--ssh-user=root", f"--image={image}"),
                *("--worker-type=t2.small", "--worker-price=0.02", f"--max-workers={LIMIT}"),
                f"--environment={sys.prefix}",
            )
            day.up(
                ("idle_timeout_minutes: 5", "idle_timeout_minutes: 0.5"),
                ("worker_setup_commands: []", f"worker_setup_commands: [{json.dumps(FULL_DISK)}]"),
            )
            shutil.copytree(
                laptop.home / ".cache/huggingface", day.head.home / ".cache/huggingface", symlinks=True
            )
            yield day
    finally:
        laptop.switch_off()


def test_a_quota_ends_the_study_with_the_clouds_own_words(day):
    day.cloud.is_over_quota = True
    said = day.episweep("cluster", "submit", *STUDY, "--out=refused", "--follow", status=1).stdout
    assert "The run stopped: the cloud refuses a worker: VcpuLimitExceeded: You have requested" in said
    [log] = until(lambda: list(day.head.home.glob("refused/logs/*.autoscaler.log")), "the saved logs")
    assert "VcpuLimitExceeded" in log.read_text()


def test_a_set_up_that_fails_is_told_with_its_cause(day):
    day.cloud.is_over_quota, day.cloud.prepare = False, lambda node: (node.home / "full").touch()
    said = day.episweep("cluster", "check", "--wait=300", status=1).stderr
    assert "a worker's set-up failed: error: No space left on device" in said
    until(lambda: not day.cloud.instances("worker"), "the broken nodes to end")


def test_the_cluster_goes_from_no_worker_to_its_limit_before_any_has_booted(day):
    day.cloud.boots_workers, day.cloud.prepare = False, lambda node: None
    day.episweep("cluster", "submit", *STUDY, "--out=out", "--env=GATE")
    until(lambda: len(day.cloud.instances("worker")) == LIMIT, "one wave of workers")
    assert "waiting for workers" in day.log()
    day.cloud.is_over_quota = True
    day.cloud.reclaim(*day.cloud.instances("worker")[4:])


def test_nodes_that_join_late_get_trials_and_the_encoder_from_the_head(day):
    day.boot("first")
    day.wait_at_gate("first")
    for name in ("late", "doomed"):
        day.boot(name)
    for name in ("late", "doomed"):
        day.wait_at_gate(name)
        assert list(day.nodes[name][1].home.glob(".cache/episweep/encoders/*/model.safetensors"))
    assert "note: the cloud refuses a worker: VcpuLimitExceeded" in day.log()


def test_a_node_that_can_never_fetch_the_encoder_is_set_aside(day):
    day.boot("broken", lambda node: (node.home / ".cache").touch())
    until(lambda: f"the node {day.nodes['broken'][1].name} is set aside" in day.log(), "the note")
    assert "cannot fetch the encoder lab/tiny" in day.log()


def test_ray_up_lets_in_a_new_address_and_spares_the_study(day):
    assert "Ray is not restarted" in day.up(("203.0.113.7", "203.0.113.8")).stdout
    assert json.loads(day.episweep("cluster", "list", "--format=json").stdout)[-1]["state"] == "running"


def test_idle_nodes_are_given_back_while_the_last_trial_runs(day):
    day.cloud.reclaim(day.nodes["doomed"][0])
    day.open_gate("first")
    until(lambda: day.cloud.instances("worker") == [day.nodes["late"][0]], "the other nodes to end", 400)
    assert "The study is running" in day.episweep("pull", "cluster.yaml", "--to=so far", "--tables").stderr
    assert "±" in (day.laptop.home / "so far/tables/comparison.md").read_text()


def test_no_trial_is_lost_failed_or_repeated_and_the_table_is_a_local_runs(day):
    day.open_gate("late")
    day.episweep("cluster", "logs", "--follow")
    day.episweep("run", *STUDY, "--out=local", "--workers=0", "--threads=1")
    there, here = day.head.home / "out", day.laptop.home / "local"
    records = read_records(Folder(there)).to_pylist()
    assert len(records) == len({record["trial_id"] for record in records if record["status"] == "ok"}) == 12
    assert {record["host"] for record in records} == {day.nodes[name][1].name for name in ("first", "late")}
    assert slots(there) == slots(here)
    assert (there / "tables/comparison.csv").read_text() == (here / "tables/comparison.csv").read_text()


def test_an_idle_head_stays_for_the_only_copy_and_ends_the_cluster_once_that_is_pulled(day):
    watch = day.head.home / "episweep-idle.log"
    config = day.head.home / "ray_bootstrap_config.yaml"
    config.write_text(config.read_text().replace('"idle_head_minutes": 60', '"idle_head_minutes": 0.01'))
    until(lambda: f"it holds the only copy of {HOME}/out\n" in watch.read_text(), "the head to grow idle")
    day.episweep("pull", "cluster.yaml", "--to=pulled")
    until(lambda: not day.cloud.instances("head"), "the head to end")
    assert day.cloud.instances("worker") == []
    assert len(slots(day.laptop.home / "pulled")) == 12
