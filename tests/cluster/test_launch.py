import shlex
import sys

import pytest
import yaml
from typer.testing import CliRunner

from cluster.errors import ClusterError, Findings
from cluster.launch.checking import check_launch_file
from cluster.launch.file import LaunchFile, Prices, prices_of
from cluster.launch.options import launch_options
from cluster.launch.writing import render, write_launch_file
from search.cli import build
from tests.cluster.examples import FOLDER, OPTIONS, example


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr("cluster.install._torch_build", lambda: "")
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


def test_a_missing_cloud_library_is_named_as_pip_takes_it_outside_a_clone(write, monkeypatch):
    launch = write("aws")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ClusterError, match="run `pip install boto3`"):
        launch.require_sdk()


@pytest.mark.parametrize("provider", OPTIONS)
def test_the_examples_are_what_init_writes(provider):
    assert (FOLDER / f"{provider}.yaml").read_text() == example(provider)


@pytest.mark.parametrize(
    ("provider", "changes"),
    [
        *((provider, {}) for provider in OPTIONS),
        ("aws", {"spot": False, "gpus": 0, "name": "no"}),
        (
            "gcp",
            {
                "spot": False,
                "worker_type": "n1-standard-8",
                "accelerator": "nvidia-tesla-t4",
                "worker_price": 0.7,
            },
        ),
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


@pytest.mark.parametrize(
    ("provider", "changes"),
    [
        ("aws", {"gpus": 0}),
        ("aws", {"worker_type": "m6i.4xlarge"}),
        ("gcp", {"worker_type": "n2-standard-4"}),
    ],
)
def test_a_cluster_with_no_gpus_promises_none_and_gets_a_torch_for_cpus(write, provider, changes):
    launch = write(provider, **changes)
    assert "EPISWEEP_GPUS" not in launch.path.read_text()
    assert launch.config["setup_commands"][0].startswith("UV_TORCH_BACKEND=cpu ")
    assert check_launch_file(launch) == Findings()


@pytest.mark.parametrize(
    ("kind", "gpus"),
    {
        "g2-standard-32": 1,
        "g2-standard-48": 4,
        "g2-custom-24-110592": 2,
        "g4-standard-48": 1,
        "g4-standard-96": 2,
        "g4-standard-192": 4,
        "g4-standard-384": 8,
        "a2-megagpu-16g": 16,
        "a3-edgegpu-8g-nolssd": 8,
        "g1-small": 0,
    }.items(),
)
def test_ray_is_told_the_gpus_of_a_gcp_machine(kind, gpus):
    options = launch_options("gcp", **OPTIONS["gcp"], worker_type=kind, worker_cpus=8)
    worker = yaml.safe_load(render(options, "", ""))["available_node_types"]["worker"]
    assert worker["resources"]["GPU"] == gpus


V100 = {"worker_type": "n1-standard-8", "accelerator": "nvidia-tesla-v100"}


@pytest.mark.parametrize(
    ("provider", "changes", "here", "message"),
    [
        ("aws", {"worker_type": "p3.2xlarge"}, "", "too old for the image's open NVIDIA driver"),
        ("aws", {"worker_type": "p3.2xlarge", "image": "ami-1"}, "cu130", None),
        ("aws", {"worker_type": "p3.2xlarge", "gpus": 0}, "", None),
        ("aws", {"worker_type": "p2.xlarge", "image": "ami-1"}, "", "no build of torch"),
        ("aws", {"worker_type": "g6f.xlarge"}, "", "a part of a GPU"),
        ("aws", {"worker_type": "p6-b200.48xlarge"}, "cu126", "give --torch-build cu130"),
        ("aws", {"worker_type": "p6-b200.48xlarge", "environment": "/env"}, "cu126", None),
        ("aws", {"worker_type": "g4dn.xlarge"}, "cu126", None),
        ("aws", {}, "rocm7.1", "rocm7.1 build cannot run on g5.xlarge"),
        ("gcp", V100, "", "too old for the image's open NVIDIA driver"),
        ("gcp", V100 | {"image": "mine"}, "", None),
        ("gcp", V100 | {"image": "mine", "torch_build": "cu128"}, "", "give --torch-build cu126"),
        ("gcp", {"worker_type": "g4-standard-24"}, "", "a part of a GPU"),
        ("gcp", {"worker_type": "g4-standard-96"}, "cu126", "give --torch-build cu130"),
        ("gcp", {"worker_type": "g4-standard-96", "torch_build": "cu130"}, "cu126", None),
        ("gcp", {"worker_type": "g4-standard-96", "gpus": 1}, "", "GPU is 1, and g4-standard-96 has 2"),
        ("gcp", {"worker_type": "g9-standard-96", "gpus": 3}, "", None),
    ],
)
def test_gpus_that_a_node_could_not_use_are_a_warning(write, monkeypatch, provider, changes, here, message):
    """`here` is this machine's build of torch."""
    monkeypatch.setattr("cluster.install._torch_build", lambda: here)
    found = check_launch_file(write(provider, worker_price=1, **changes))
    warnings = [each for each in found.warnings if "may be new" not in each]
    assert found.problems == [] and [message in each for each in warnings] == ([True] if message else [])


def test_a_file_edited_to_an_old_card_is_told_its_build_of_torch(write):
    found = edited(write("aws", image="ami-1"), 'Type: "g5.xlarge"', 'Type: "p3.8xlarge"')
    assert "usual build cannot run on p3.8xlarge; give --torch-build cu126" in found.warnings[0]


def test_the_default_disks_on_gcp_fit_the_usual_quota_while_a_worker_is_replaced(write):
    launch = write("gcp")
    disks = (each["node_config"]["disks"][0]["initializeParams"] for each in launch.node_types.values())
    head, worker = (disk["diskSizeGb"] for disk in disks)
    assert head + (launch.config["max_workers"] + 1) * worker <= 500


def test_a_gcp_head_gets_no_hard_disk_and_a_new_series_its_own_kind(write):
    node_types = write("gcp", worker_type="c4-standard-8").node_types.values()
    head, worker = (each["node_config"]["disks"][0]["initializeParams"] for each in node_types)
    assert head["diskType"] == "pd-balanced" and "diskType" not in worker


def test_init_and_check_say_the_most_that_an_hour_can_cost(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = (
        "--ssh-from 203.0.113.7 --max-workers 3 --head-price 0.25 --worker-price 2 --idle-head-minutes 45"
    )
    said = CliRunner().invoke(build(), ["cluster", "init", "aws", *options.split()]).stderr
    assert "at most 6.25 an hour" in said and "0.25 an hour, and takes itself down after 45 minutes" in said
    file = tmp_path / "cluster.yaml"
    assert "--deadline 8h --down" in file.read_text()
    file.write_text(file.read_text().replace('"g5.xlarge": 2.0', '"g5.xlarge": 1'))
    assert "at most 3.25 an hour" in CliRunner().invoke(build(), ["cluster", "check"]).stderr


def test_the_dearest_workers_count_as_far_as_the_clusters_limit_allows(write):
    launch = write("aws", max_workers=5, head_price=1, worker_price=10)
    launch.config["available_node_types"]["large"] = {
        "max_workers": 2,
        "node_config": {"InstanceType": "big"},
    }
    assert prices_of(launch) is None
    launch.config["provider"]["prices"]["big"] = 100
    assert prices_of(launch) == Prices(head=1, worker=100, most=1 + 2 * 100 + 3 * 10)


def test_users_text_stays_text_in_the_shell_and_in_yaml(write):
    odd = "x>=1; touch $(pwd)/a 'b' \"c\" #: {d}\ne"
    command = write("aws", pip=[odd], worker_type=odd).config
    script = ["UV_TORCH_BACKEND=cpu", "bash", "~/.episweep/episweep/install/setup_node.sh"]
    assert shlex.split(command["setup_commands"][0]) == [*script, "new", "aws", odd]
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
        ("gcp", {"worker_type": "g9-standard-96"}, "does not tell its GPUs; give --gpus"),
        ("gcp", {"worker_type": "a2-highgpu-1g"}, "--worker-cpus"),
        ("gcp", {"worker_type": "n1-standard-8", "gpus": 1}, "--accelerator"),
        ("aws", {"worker_type": "m6i.4xlarge", "gpus": 1}, "has no NVIDIA GPU"),
        ("aws", {"torch_build": "cu126; ls"}, "--torch-build"),
        ("aws", {"worker_price": 0}, "--worker-price"),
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
        ("aws", "MarketType: spot", "MarketType: sopt", "MarketType: 'sopt' is not one of spot"),
        ("aws", "203.0.113.0/24", "192.168.1.7", "192.168.1.7/32 is a private address"),
        ("aws", 'Type: "g5.xlarge"', 'Type: "g5g.xlarge"', "an ARM machine, and the image is for x86"),
        ("aws", 'Type: "g5.xlarge"', 'Type: "m6i.xlarge"', "would wait for GPUs"),
        ("aws", "idle_head_minutes: 60", "idle_head_minutes: 1h", "a number of minutes"),
        ("gcp", 'Type: "n2-standard-4"', 'Type: "t2a-standard-4"', "an ARM machine"),
        ("gcp", 'zone: "us-central1-a"', 'zone: "us-east1-b"', "is not in us-central1"),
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


@pytest.mark.parametrize(
    ("provider", "old", "new", "message"),
    [
        ("aws", "us-east-1", "us-esat-1", "'us-esat-1', which may be new; did you mean 'us-east-1'"),
        ("aws", 'Type: "g5.xlarge"', 'Type: "g5.xlarg"', "did you mean 'g5.xlarge'"),
        ("aws", "DeleteOnTermination: true", "DeleteOnTermination: false", "outlives its node"),
        ("aws", '"g5.xlarge": 1.006', '"g5.xlarge": null', "give an hour's price of g5.xlarge"),
        ("aws", "python -P -m cluster.onhead.idle", "true", "an idle head stays up"),
        ("gcp", "autoDelete: true", "autoDelete: false", "outlives its node"),
    ],
)
def test_a_name_that_may_be_new_or_a_waste_of_money_is_a_warning(write, provider, old, new, message):
    found = edited(write(provider), old, new)
    assert found.problems == [] and message in " ".join(found.warnings)


def test_a_region_that_googles_client_does_not_know_is_a_warning(write):
    found = check_launch_file(write("gcp", zone="us-cnetral1-a"))
    assert found.problems == [] and "did you mean 'us-central1'" in found.warnings[0]


def test_a_private_address_may_reach_a_cluster_over_a_vpn(write):
    launch = write("aws", ssh_from=["10.0.0.0/8"])
    assert edited(launch, "  type: external", "  type: external\n  use_internal_ips: true") == Findings()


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
