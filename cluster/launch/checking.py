"""Checking a launch file with no network. For AWS or GCP, also its machines, its firewall and its money."""

import copy
import ipaddress
import json
import logging
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from cluster import install
from cluster.errors import ClusterError, Findings, unknown_key
from cluster.launch import machine_types
from cluster.launch.file import LaunchFile, unpriced
from cluster.launch.options import ssh_range

_ANY_PROVIDER = {"type", "module", "use_internal_ips", "use_external_head_ip", "cache_stopped_nodes"}
_CLOUD = {"region", "availability_zone", "ssh_from", "prices", "idle_head_minutes"}
_PROVIDER_KEYS = {
    "aws": _CLOUD | {"buckets", "security_group", "key_pair", "cloudwatch", "aws_credentials"},
    "gcp": _CLOUD | {"project_id", "gcp_credentials"},
    "local": {"head_ip", "worker_ips", "external_head_ip", "coordinator_address"},
}
_SECRETS = {
    "cloud credentials": r'"(aws|gcp)_credentials"|\b(AKIA|ASIA)[A-Z0-9]{16}\b',
    "a private key": r"BEGIN [A-Z ]*PRIVATE KEY",
    "a token or password": r"\bhf_[A-Za-z0-9]{30}|(TOKEN|SECRET_ACCESS_KEY|PASSWORD)=[\\\"']*\w",
    "a password in an address": r"://[^/\s:]+:[^/\s]+@",
}
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16")


def check_launch_file(launch: LaunchFile) -> Findings:
    """Ray's own schema, and then the typos, exposures and costs that it lets through."""
    secrets = [
        f"the file holds {what}; keep it in the environment"
        for what, pattern in _SECRETS.items()
        if re.search(pattern, json.dumps(launch.config, default=str))
    ]
    # Messages about other faults may quote the file.
    found = Findings(secrets or list(_schema_faults(launch)))
    if not found.problems:
        found.problems += [*_typos(launch), *_exposures(launch), *_missing_files(launch)]
        found.warnings += [*_costs(launch), *_install_warnings(launch)]
        if launch.kind in ("aws", "gcp"):
            found += _check_cloud(launch)
    return found


def _schema_faults(launch: LaunchFile) -> Iterator[str]:
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import prepare_config, validate_config

    provider = launch.config["provider"]
    needed = {"aws": ["region"], "gcp": ["project_id", "region", "availability_zone"]}.get(launch.kind, [])
    if launch.kind == "local" and "coordinator_address" not in provider:
        needed = ["head_ip", "worker_ips"]
    if missing := [key for key in needed if provider.get(key) is None]:
        yield f"provider: {', '.join(missing)} must be given"
        return
    if launch.is_rented and "max_workers" not in launch.config:
        yield "max_workers must be given: it bounds what the cluster can cost"
        return
    # It would remark on defaults of its own.
    logging.getLogger(prepare_config.__module__).setLevel(logging.ERROR)
    try:
        validate_config(prepare_config(copy.deepcopy(launch.config)))
    except ValidationError as error:
        yield f"{'.'.join(map(str, error.absolute_path)) or 'top level'}: {error.message}"
    except Exception as error:  # Ray meets a malformed file with whatever its code then raises.
        yield f"Ray refuses the file: {error}"


def _typos(launch: LaunchFile) -> Iterator[str]:
    provider = launch.config["provider"]
    if provider["type"] == "external" and launch.kind == "external":
        module = str(provider.get("module"))
        if "module" not in provider or module.startswith("cluster."):
            yield f"provider.module: there is no provider {module}"
    if launch.kind not in _PROVIDER_KEYS:
        return
    known = _ANY_PROVIDER | _PROVIDER_KEYS[launch.kind]
    yield from (unknown_key("provider", key, known) for key in provider if key not in known)


def _exposures(launch: LaunchFile) -> Iterator[str]:
    config, start = launch.config, launch.head_start
    if config.get("auth_mode") == "disabled" or "RAY_AUTH_MODE=disabled" in start:
        yield "token authentication is off, so anyone who reaches Ray's ports can run code"
    host = re.search(r"--dashboard-host[= ]['\"]?([^\s'\"]+)", start)
    if (host and host[1] not in ("127.0.0.1", "localhost", "::1")) or (launch.is_rented and not start):
        yield "the dashboard listens beyond loopback; start Ray with --dashboard-host=127.0.0.1"


def _missing_files(launch: LaunchFile) -> Iterator[str]:
    key = launch.config.get("auth", {}).get("ssh_private_key")
    if key and not Path(key).expanduser().is_file():
        yield f"auth.ssh_private_key: there is no file {key}"
    for local in launch.config.get("file_mounts", {}).values():
        if not Path(local).expanduser().exists():
            remedy = "; `episweep cluster pack` makes it" if Path(local).expanduser() == launch.packed else ""
            yield f"file_mounts: there is no {local}{remedy}"


def _costs(launch: LaunchFile) -> Iterator[str]:
    if launch.is_rented:
        for name, node_type in launch.node_types.items():
            if node_type.get("min_workers"):
                yield f"{name}.min_workers: these workers cost money while no study runs"


def _install_warnings(launch: LaunchFile) -> Iterator[str]:
    if launch.packed is None:
        yield "the file ships no install of episweep, so the nodes must have their own"
    elif launch.packed.is_dir() and install.packed_fingerprint(launch.packed) != install.fingerprint():
        yield "episweep has changed since it was packed; run `episweep cluster pack`, then `ray up`"


def _check_cloud(launch: LaunchFile) -> Findings:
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
    yield from machine_types.gpu_obstacles(card, image, launch.torch_build)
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
