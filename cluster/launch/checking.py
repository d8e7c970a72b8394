"""Checking a launch file without touching the network."""

import copy
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from cluster import install
from cluster.findings import Findings, unknown_key
from cluster.launch.cloud_checks import check_cloud
from cluster.launch.file import LaunchFile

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
            found += check_cloud(launch)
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
