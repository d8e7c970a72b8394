"""Ray's launcher and this project's provider, against moto. No machine exists, so nothing is logged in to."""

import json
import tempfile
import uuid
from pathlib import Path

import pytest
from ray.autoscaler._private import commands
from ray.autoscaler._private.aws.utils import client_cache, resource_cache

from cluster.errors import ClusterError
from cluster.head import Ssh
from cluster.launch.file import LaunchFile
from cluster.launch.options import launch_options
from cluster.launch.writing import write_launch_file
from cluster.onhead.takedown import end_machines
from cluster.providers import aws as provider

pytestmark = pytest.mark.slow


class NoLogin:
    """Stands in for the part of `ray up` that sets the head up over ssh."""

    exitcode = 0

    def __init__(self, file_mounts, **_):
        NoLogin.head_config = json.loads(Path(file_mounts["~/ray_bootstrap_config.yaml"]).read_text())

    start = join = lambda self: None


@pytest.fixture
def write(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-this-test")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(provider, "IAM_DELAY", 0)
    monkeypatch.setattr(commands, "NodeUpdaterThread", NoLogin)
    client_cache.cache_clear()
    resource_cache.cache_clear()
    name = f"c{uuid.uuid4().hex[:8]}"
    image = aws.client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]

    def write(*ssh_from):
        options = launch_options("aws", name=name, ssh_from=ssh_from, image=image, spot=True, bucket=["mine"])
        write_launch_file(tmp_path / "aws.yaml", options, force=True)
        return LaunchFile.read(tmp_path / "aws.yaml")

    return write


def up(launch):
    """Returns the launch file as the head gets it."""
    commands.create_or_update_cluster(str(launch.path), None, None, False, False, yes=True)
    return LaunchFile(launch.path, NoLogin.head_config)


def add_workers(on_head, count):
    worker = on_head.config["available_node_types"]["worker"]["node_config"]
    for _ in range(count):
        on_head.provider().create_node(worker, {"ray-node-type": "worker"}, 1)


def instances(aws, ids):
    found = aws.client("ec2").describe_instances(InstanceIds=ids)["Reservations"]
    return [instance for reservation in found for instance in reservation["Instances"]]


def open_ranges(aws, launch):
    (head,) = instances(aws, launch.machines("head"))
    ids = [group["GroupId"] for group in head["SecurityGroups"]]
    (group,) = aws.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
    return {
        (rule.get("FromPort"), ip["CidrIp"]) for rule in group["IpPermissions"] for ip in rule["IpRanges"]
    }


def rights(aws, instance):
    role = instance["IamInstanceProfile"]["Arn"].rpartition("/")[2]
    policy = aws.client("iam").get_role_policy(RoleName=role, PolicyName="episweep")["PolicyDocument"]
    return {action: each["Resource"] for each in policy["Statement"] for action in each["Action"]}


def test_ssh_is_open_to_the_stated_ranges_alone_and_follows_an_edit(aws, write):
    launch = write("203.0.113.7", "198.51.100.0/24")
    up(launch)
    head = launch.machines("head")
    assert open_ranges(aws, launch) == {(22, "203.0.113.7/32"), (22, "198.51.100.0/24")}
    up(write("203.0.113.8"))
    assert open_ranges(aws, launch) == {(22, "203.0.113.8/32")}
    up(write("203.0.113.7", "198.51.100.0/24"))  # Ray has this file's completion in its cache.
    assert open_ranges(aws, launch) == {(22, "203.0.113.7/32"), (22, "198.51.100.0/24")}
    assert launch.machines("head") == head


def test_the_head_starts_spot_gpu_workers_that_may_use_the_bucket_and_no_more(aws, write):
    on_head = up(write("203.0.113.7"))
    resources = {name: kind["resources"] for name, kind in on_head.config["available_node_types"].items()}
    assert (resources["head"]["CPU"], resources["worker"]["GPU"]) == (0, 1)
    assert on_head.machines("worker") == []
    add_workers(on_head, 1)
    (head,), (worker,) = (instances(aws, on_head.machines(kind)) for kind in ("head", "worker"))
    assert (worker["InstanceType"], worker["InstanceLifecycle"]) == ("g5.xlarge", "spot")
    assert rights(aws, worker)["s3:PutObject"] == ["arn:aws:s3:::mine/*"]
    assert all(action.startswith("s3:") for action in rights(aws, worker))
    (passed,) = rights(aws, head)["iam:PassRole"]
    assert passed.rpartition("/")[2] == worker["IamInstanceProfile"]["Arn"].rpartition("/")[2]


def test_the_head_is_found_from_the_launch_file(aws, write):
    launch = write("203.0.113.7")
    with pytest.raises(ClusterError, match="the cluster is not up"):
        Ssh(launch)
    up(launch)
    (head,) = instances(aws, launch.machines("head"))
    assert Ssh(launch).host == head["PublicIpAddress"]


def test_a_takedown_ends_the_workers_and_then_the_head(aws, write, monkeypatch):
    on_head = up(write("203.0.113.7"))
    add_workers(on_head, 2)
    workers, head = on_head.machines("worker"), on_head.machines("head")
    ended, terminate = [], provider.Provider.terminate_nodes
    monkeypatch.setattr(
        provider.Provider, "terminate_nodes", lambda self, ids: (ended.append(ids), terminate(self, ids))
    )
    end_machines(on_head)
    assert ended == [workers, head]
    assert [each["State"]["Name"] for each in instances(aws, workers + head)] == ["terminated"] * 3
