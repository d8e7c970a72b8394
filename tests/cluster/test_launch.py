import shlex

import pytest
import yaml

from cluster.errors import ClusterError
from cluster.launch.checking import check_launch_file
from cluster.launch.file import LaunchFile
from cluster.launch.options import launch_options
from cluster.launch.writing import write_launch_file
from tests.cluster.examples import FOLDER, OPTIONS, example


@pytest.fixture
def write(tmp_path):
    (tmp_path / "key").touch()

    def write(provider, **changes):
        key = {"ssh_key": str(tmp_path / "key")} if provider == "ssh" else {}
        path = tmp_path / "my cluster.yaml"
        write_launch_file(path, launch_options(provider, **OPTIONS[provider] | key | changes), force=True)
        return LaunchFile.read(path)

    return write


def edited(launch, old, new):
    text = launch.path.read_text()
    assert old in text
    launch.path.write_text(text.replace(old, new, 1))
    return check_launch_file(LaunchFile.read(launch.path))


@pytest.mark.parametrize("provider", OPTIONS)
def test_the_examples_are_what_init_writes(provider):
    assert (FOLDER / f"{provider}.yaml").read_text() == example(provider)


@pytest.mark.parametrize(
    ("provider", "changes"),
    [
        *((provider, {}) for provider in OPTIONS),
        ("aws", {"spot": False, "gpus": 0, "name": "no"}),
        ("gcp", {"spot": False, "worker_type": "n1-standard-8", "accelerator": "nvidia-tesla-t4"}),
        ("ssh", {"worker": [], "public_head": "lab.example.org", "environment": "~/my env"}),
    ],
)
def test_what_init_writes_passes_rays_schema_and_every_check(write, provider, changes):
    found = check_launch_file(write(provider, **changes))
    assert (found.problems, found.warnings) == ([], [])


@pytest.mark.parametrize("provider", ["aws", "gcp"])
def test_a_cloud_has_an_idle_head_and_bounded_workers_that_start_from_zero(write, provider):
    config = write(provider, max_workers=7, idle_minutes=3).config
    head, worker = (config["available_node_types"][name] for name in ("head", "worker"))
    assert (config["max_workers"], worker["max_workers"], worker["min_workers"]) == (7, 7, 0)
    assert (config["idle_timeout_minutes"], config["auth_mode"]) == (3, "token")
    start = config["head_start_ray_commands"][-1].split()
    assert {"--num-cpus=0", "--dashboard-host=127.0.0.1", "EPISWEEP_GPUS=1"} <= set(start)
    assert "spot" in str(worker).lower()
    assert "spot" not in str(head).lower()


def test_a_cluster_with_no_gpus_promises_none(write):
    assert "EPISWEEP_GPUS" not in write("aws", gpus=0).path.read_text()


def test_users_text_stays_text_in_the_shell_and_in_yaml(write):
    odd = "x>=1; touch $(pwd)/a 'b' \"c\" #: {d}\ne"
    command = write("aws", pip=[odd], worker_type=odd).config
    assert shlex.split(command["setup_commands"][0])[2:] == ["new", "aws", odd]
    assert command["available_node_types"]["worker"]["node_config"]["InstanceType"] == odd


@pytest.mark.parametrize(
    ("provider", "changes", "message"),
    [
        ("aws", {"ssh_from": ["0.0.0.0/0"]}, "--ssh-from: 0.0.0.0/0 is the whole internet"),
        ("aws", {"ssh_from": ["home"]}, "no IPv4 address or range"),
        ("aws", {"name": "a; b"}, "--name"),
        ("aws", {"zone": "x"}, "aws takes no --zone"),
        ("aws", {"max_workers": 0}, "--max-workers"),
        ("aws", {"pip": ["git+https://me:pw@example.org/x"]}, "password or token"),
        ("gcp", {"worker_type": "a2-highgpu-1g"}, "--worker-cpus"),
        ("gcp", {"worker_type": "n1-standard-8"}, "--accelerator"),
        ("ssh", {"head": "-oProxyCommand=x"}, "--head"),
        ("ssh", {"worker": ["gpu1"]}, "named twice"),
        ("ssh", {"environment": "/env", "pip": ["x"]}, "--pip"),
    ],
)
def test_a_bad_option_is_named(provider, changes, message):
    with pytest.raises(ClusterError, match=message):
        launch_options(provider, **OPTIONS[provider] | changes)


def test_a_cloud_needs_a_range_for_ssh():
    with pytest.raises(ClusterError, match="aws needs --ssh-from"):
        launch_options("aws")


def test_an_existing_file_is_kept(write):
    launch = write("aws")
    with pytest.raises(ClusterError, match="--force"):
        write_launch_file(launch.path, launch_options("gcp", **OPTIONS["gcp"]))
    assert LaunchFile.read(launch.path).kind == "aws"


@pytest.mark.parametrize(
    ("provider", "old", "new", "message"),
    [
        ("aws", "idle_timeout_minutes", "idle_minutes", "'idle_minutes' was unexpected"),
        ("aws", "cache_stopped_nodes", "cache_stoped_nodes", "did you mean 'cache_stopped_nodes'"),
        ("aws", "InstanceMarketOptions", "InstanceMarketOption", "did you mean 'InstanceMarketOptions'"),
        ("aws", "VolumeSize", "VolumeSise", "VolumeSise"),
        ("aws", "providers.aws", "providers.aw", "no provider"),
        ("aws", "\nmax_workers: 4", "", "max_workers must be given"),
        ("aws", "203.0.113.0/24", "0.0.0.0/0", "whole internet"),
        ("aws", "type: external", "type: aws", "opens ssh to the whole internet"),
        ("gcp", "diskSizeGb", "diskSizeGB", "did you mean 'diskSizeGb'"),
        ("gcp", "Model: SPOT", "Model: spot", "'spot' is not one of"),
        ("ssh", "worker_ips", "workers_ips", "worker_ips must be given"),
        ("ssh", "auth_mode: token", "auth_mode: disabled", "authentication is off"),
        ("ssh", "host=127.0.0.1", "host=0.0.0.0", "beyond loopback"),
        ("ssh", '/key"', '/gone"', "there is no file"),
        ("ssh", '.install"', '.gone"', "episweep cluster pack"),
    ],
)
def test_check_finds_a_faulty_edit(write, provider, old, new, message):
    assert message in " ".join(edited(write(provider), old, new).problems)


def test_check_finds_a_secret_and_does_not_repeat_it(write):
    found = edited(write("aws"), "head_setup_commands: []", "misspelt: [export HF_TOKEN=hunter2]")
    assert found.problems == ["the file holds a token or password; keep it in the environment"]


def test_check_warns_of_workers_that_never_end_and_of_a_stale_install(write):
    launch = write("aws")
    (launch.packed / "fingerprint.txt").write_text("older")
    first, second = edited(launch, "min_workers: 0", "min_workers: 1").warnings
    assert "cost money" in first
    assert "episweep cluster pack" in second


@pytest.mark.parametrize(("text", "message"), [("a: [", "line 1"), (yaml.dump({"data": 1}), "not a launch")])
def test_a_file_that_is_no_launch_file_is_refused(tmp_path, text, message):
    (tmp_path / "x.yaml").write_text(text)
    with pytest.raises(ClusterError, match=message):
        LaunchFile.read(tmp_path / "x.yaml")
