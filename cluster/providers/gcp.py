"""Ray's GCP provider sets no firewall, and gives workers no service account. This one does both."""

import json
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from googleapiclient.discovery_cache import get_static_doc
from googleapiclient.errors import HttpError
from ray.autoscaler._private.gcp.config import (
    construct_clients_from_provider_config,
    wait_for_compute_global_operation,
)
from ray.autoscaler._private.gcp.node_provider import GCPNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

from cluster.errors import Findings, unknown_key, unknown_name
from cluster.launch.options import ssh_range

_STORAGE = "https://www.googleapis.com/auth/devstorage.read_write"


class Provider(GCPNodeProvider):
    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = GCPNodeProvider.bootstrap_config(cluster_config)
        _, _, compute, _ = construct_clients_from_provider_config(config["provider"])
        tag, zone = _tag(config), config["provider"]["availability_zone"]
        account = config["head_node"]["serviceAccounts"][0]["email"]
        for name, node_type in config["available_node_types"].items():
            node_config = node_type["node_config"]
            node_config.setdefault("tags", {}).setdefault("items", []).append(tag)
            for start in (disk.get("initializeParams", {}) for disk in _disks(node_config)):
                if "/" not in start.get("diskType", "/"):  # So that the file names its zone only once.
                    start["diskType"] = f"zones/{zone}/diskTypes/{start['diskType']}"
            if name != config["head_node_type"]:
                node_config.setdefault("serviceAccounts", [{"email": account, "scopes": [_STORAGE]}])
        for rule in _firewall(config):
            _put_rule(compute, config["provider"]["project_id"], rule)
        return dict(config)

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Every `ray up` calls this. It skips `bootstrap_config` for a file that it has seen before."""
        _, _, compute, _ = construct_clients_from_provider_config(cluster_config["provider"])
        _put_rule(compute, cluster_config["provider"]["project_id"], _firewall(cluster_config)[0])
        return cluster_config

    def create_node(self, base_config: dict[str, Any], tags: dict[str, str], count: int) -> Any:
        """The autoscaler passes on the cause of a refusal only from its own kind of error."""
        try:
            return super().create_node(base_config, tags, count)
        except Exception as error:  # For an operation that fails, Ray raises a plain Exception.
            raise NodeLaunchException(*_refusal(error), sys.exc_info()) from error

    def terminate_nodes(self, node_ids: list[str]) -> None:
        """All at once. Ray waits for each before it ends the next, while the others are still paid for."""
        if self.cache_stopped_nodes:
            super().terminate_nodes(node_ids)
            return
        with self.lock:
            started, errors = [], []
            for node_id in node_ids:
                resource = self._get_resource_depending_on_node_name(node_id)
                try:
                    started.append((resource, resource.delete_instance(node_id, wait_for_operation=False)))
                except HttpError as error:
                    if error.status_code != 404:
                        errors.append(error)
            for resource, operation in started:
                resource.wait_for_operation(operation)
        if errors:
            raise errors[0]


def _refusal(error: Exception) -> tuple[str, str]:
    """Its code and its words."""
    if isinstance(error, HttpError):
        details = error.error_details if isinstance(error.error_details, list) else []
        reasons = (each["reason"] for each in details if "reason" in each)
        return next(reasons, f"HTTP {error.status_code}"), error.reason
    match error.args:
        case ({"errors": [{"code": code, "message": message}, *_]},):
            return code, message
    return type(error).__name__, str(error)


@cache
def _description() -> Any:
    """Of Compute Engine's API. The client carries it."""
    return json.loads(get_static_doc("compute", "v1"))


def check_place(provider: dict[str, Any]) -> Findings:
    region, zone, found = provider["region"], provider["availability_zone"], Findings()
    if regions := [each["location"] for each in _description().get("endpoints", ())]:
        found.warnings += unknown_name("provider.region", region, regions, "Google's client")
    if str(zone).rpartition("-")[0] != region:
        found.problems.append(f"provider.availability_zone: {zone} is not in {region}")
    return found


def check_node(where: str, node_config: dict[str, Any]) -> Findings:
    """Keys and values that Compute Engine does not know, and disks that stay."""
    instance = {key: value for key, value in node_config.items() if key != "sourceInstanceTemplate"}
    found = Findings(list(resource_faults(where, instance, "Instance")))
    if any("initializeParams" in disk and not disk.get("autoDelete") for disk in _disks(node_config)):
        found.warnings.append(f"{where}: a disk outlives its node; set autoDelete: true")
    return found


def image_of(node_config: dict[str, Any]) -> str:
    images = (disk.get("initializeParams", {}).get("sourceImage", "") for disk in _disks(node_config))
    return str(next(images, ""))


def _disks(node_config: dict[str, Any]) -> list[dict[str, Any]]:
    return [disk for disk in node_config.get("disks") or () if isinstance(disk, dict)]


def resource_faults(where: str, resource: dict[str, Any], kind: str) -> Iterator[str]:
    schemas = _description()["schemas"]

    def faults(where: str, value: Any, schema: dict[str, Any]) -> Iterator[str]:
        schema = schemas[schema["$ref"]] if "$ref" in schema else schema
        if isinstance(value, list):
            for item in value:
                yield from faults(where, item, schema.get("items", schema))
        elif isinstance(value, dict) and "properties" in schema:
            for key, item in value.items():
                if key in schema["properties"]:
                    yield from faults(f"{where}.{key}", item, schema["properties"][key])
                else:
                    yield unknown_key(where, key, schema["properties"])
        elif "enum" in schema and value not in schema["enum"]:
            yield f"{where}: {value!r} is not one of {', '.join(schema['enum'])}"

    return faults(where, resource, {"$ref": kind})


def _tag(config: dict[str, Any]) -> str:
    return f"episweep-{config['cluster_name']}"


def _firewall(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Lower numbers win, and the default network's rule that lets all the world reach ssh has 65534."""
    tag, head = _tag(config), config["available_node_types"][config["head_node_type"]]["node_config"]
    network = head["networkInterfaces"][0].get("network", "global/networks/default")
    ranges = [ssh_range(text) for text in config["provider"]["ssh_from"]]
    ssh, everything = [{"IPProtocol": "tcp", "ports": ["22"]}], [{"IPProtocol": "all"}]
    rules = {
        "ssh": {"priority": 900, "sourceRanges": ranges, "allowed": ssh},
        "nodes": {"priority": 900, "sourceTags": [tag], "allowed": everything},
        "others": {"priority": 910, "sourceRanges": ["0.0.0.0/0"], "denied": everything},
    }
    return [
        {"name": f"{tag}-{name}", "network": network, "direction": "INGRESS", "targetTags": [tag], **rule}
        for name, rule in rules.items()
    ]


def _put_rule(compute: Any, project: str, rule: dict[str, Any]) -> None:
    firewalls = compute.firewalls()
    try:
        operation = firewalls.insert(project=project, body=rule).execute()
    except HttpError as error:
        if error.status_code != 409:
            raise
        operation = firewalls.update(project=project, firewall=rule["name"], body=rule).execute()
    wait_for_compute_global_operation(project, operation, compute)
