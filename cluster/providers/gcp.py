"""Ray's GCP provider sets no firewall, and gives workers no service account. This one does both."""

import json
from collections.abc import Iterator
from typing import Any

from googleapiclient.discovery_cache import get_static_doc
from googleapiclient.errors import HttpError
from ray.autoscaler._private.gcp.config import (
    construct_clients_from_provider_config,
    wait_for_compute_global_operation,
)
from ray.autoscaler._private.gcp.node_provider import GCPNodeProvider

from cluster.findings import unknown_key
from cluster.launch.options import ssh_range

_STORAGE = "https://www.googleapis.com/auth/devstorage.read_write"


class Provider(GCPNodeProvider):
    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = GCPNodeProvider.bootstrap_config(cluster_config)
        _, _, compute, _ = construct_clients_from_provider_config(config["provider"])
        tag = f"episweep-{config['cluster_name']}"
        account = config["head_node"]["serviceAccounts"][0]["email"]
        for name, node_type in config["available_node_types"].items():
            node_config = node_type["node_config"]
            node_config.setdefault("tags", {}).setdefault("items", []).append(tag)
            if name != config["head_node_type"]:
                node_config.setdefault("serviceAccounts", [{"email": account, "scopes": [_STORAGE]}])
        for rule in _firewall(config, tag):
            _put_rule(compute, config["provider"]["project_id"], rule)
        return dict(config)


def node_config_faults(where: str, node_config: dict[str, Any]) -> Iterator[str]:
    """Keys that Compute Engine does not know, by the description of its API that the client carries."""
    instance = {key: value for key, value in node_config.items() if key != "sourceInstanceTemplate"}
    return resource_faults(where, instance, "Instance")


def resource_faults(where: str, resource: dict[str, Any], kind: str) -> Iterator[str]:
    schemas = json.loads(get_static_doc("compute", "v1"))["schemas"]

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


def _firewall(config: dict[str, Any], tag: str) -> list[dict[str, Any]]:
    """Lower numbers win, and the default network's rule that lets all the world reach ssh has 65534."""
    head = config["available_node_types"][config["head_node_type"]]["node_config"]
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
