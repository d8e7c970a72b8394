"""The offline checks of a launch file for AWS or GCP: its machines, its firewall and its money."""

import ipaddress
from collections.abc import Iterator
from importlib import import_module

from cluster.errors import ClusterError
from cluster.findings import Findings
from cluster.launch import cards, machine_types
from cluster.launch.file import LaunchFile
from cluster.launch.options import ssh_range
from cluster.launch.prices import unpriced

_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16")


def check_cloud(launch: LaunchFile) -> Findings:
    try:
        launch.require_sdk()
    except ClusterError as error:
        return Findings([str(error), *_firewall_faults(launch)])
    cloud = import_module(f"cluster.providers.{launch.kind}")
    found = Findings([*_firewall_faults(launch), *_promised_gpus(launch)])
    found += cloud.check_place(launch.config["provider"])
    for name, node_type in launch.node_types.items():
        node_config = node_type.get("node_config", {})
        found += cloud.check_node(f"{name}.node_config", node_config)
        image = cloud.image_of(node_config)
        if wrong := machine_types.wrong_processor(launch.kind, launch.machine_types[name], image):
            found.problems.append(f"{name}: {wrong}")
        if name != launch.config.get("head_node_type"):
            found.warnings += (f"{name}: {each}" for each in _unusable_gpus(launch, name, image))
    return found + _money(launch)


def _firewall_faults(launch: LaunchFile) -> Iterator[str]:
    provider = launch.config["provider"]
    if provider["type"] != "external":
        if launch.kind == "aws" and not all(
            "SecurityGroupIds" in node_type.get("node_config", {}) for node_type in launch.node_types.values()
        ):
            yield "Ray's own AWS provider opens ssh to the whole internet; give each node SecurityGroupIds"
        return
    ranges = provider.get("ssh_from")
    if not ranges or not isinstance(ranges, list):
        yield "provider.ssh_from must list the ranges that may reach ssh"
        return
    try:
        networks = [ipaddress.IPv4Network(ssh_range(str(text))) for text in ranges]
    except ValueError as error:
        yield f"provider.ssh_from: {error}"
        return
    comes_from_inside = provider.get("use_internal_ips") or launch.config.get("auth", {}).get(
        "ssh_proxy_command"
    )
    if not comes_from_inside and all(map(_is_private, networks)):
        yield (
            f"provider.ssh_from: {networks[0]} is a private address, which the cloud never sees; give the "
            "public one that you connect from, or set use_internal_ips for a VPN"
        )


def _is_private(network: ipaddress.IPv4Network) -> bool:
    return any(network.subnet_of(ipaddress.IPv4Network(private)) for private in _PRIVATE)


def _card(launch: LaunchFile, name: str) -> str | None:
    """What names the GPUs of this type of node, if it has any."""
    machine_type = launch.machine_types[name]
    match launch.node_types[name].get("node_config", {}).get("guestAccelerators"):
        case [{"acceleratorType": accelerator}, *_]:
            return str(accelerator).rpartition("/")[2]
    return machine_type if machine_types.has_gpus(launch.kind, machine_type) else None


def _unusable_gpus(launch: LaunchFile, name: str, image: str) -> Iterator[str]:
    if "EPISWEEP_GPUS=1" not in launch.head_start or not (card := _card(launch, name)):
        return
    yield from cards.obstacles(card, image, launch.torch_build)
    own = machine_types.gpus_on_gcp(launch.machine_types[name]) if launch.kind == "gcp" else None
    told = launch.node_types[name].get("resources", {}).get("GPU", 0)
    if own and told != own:
        yield f"resources.GPU is {told}, and {launch.machine_types[name]} has {own}"


def _promised_gpus(launch: LaunchFile) -> Iterator[str]:
    has_gpus = any(
        _card(launch, name) or (launch.kind == "aws" and node_type.get("resources", {}).get("GPU"))
        for name, node_type in launch.node_types.items()
    )
    if "EPISWEEP_GPUS=1" in launch.head_start and not has_gpus:
        yield (
            "studies would wait for GPUs, and no machine type has one; for a CPU cluster, remove "
            "EPISWEEP_GPUS=1 from head_start_ray_commands"
        )


def _money(launch: LaunchFile) -> Findings:
    provider, found = launch.config["provider"], Findings()
    minutes = provider.get("idle_head_minutes", 0)
    if not isinstance(minutes, int | float) or minutes < 0:
        found.problems.append("provider.idle_head_minutes must be a number of minutes, or 0 for never")
    elif "cluster.onhead.idle" not in launch.head_start:
        found.warnings.append(
            "an idle head stays up, and `ray up` ends a running study; `episweep cluster init` writes a file "
            "with neither fault"
        )
    if missing := unpriced(launch):
        found.warnings.append(
            f"what the cluster can cost is unknown: give an hour's price of {' and '.join(missing)} under "
            "provider.prices"
        )
    if provider.get("cache_stopped_nodes", launch.kind == "aws"):
        found.warnings.append(
            "nodes are stopped and not deleted, so their disks cost money; set cache_stopped_nodes: false"
        )
    return found
