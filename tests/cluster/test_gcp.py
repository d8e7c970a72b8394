"""What the GCP provider adds to Ray's, with Google's client on a transport that sends nothing."""

import json

import pytest
import yaml
from googleapiclient.discovery import build
from googleapiclient.http import HttpMockSequence

from cluster.findings import Findings
from cluster.providers import gcp
from tests.cluster.examples import example

DONE = ({"status": "200"}, json.dumps({"name": "operation", "status": "DONE"}))
EXISTS = ({"status": "409"}, "{}")


@pytest.fixture
def bootstrap(monkeypatch):
    def bootstrap(answers):
        transport = HttpMockSequence(answers)
        compute = build("compute", "v1", http=transport, static_discovery=True)
        rays_part = {"head_node": {"serviceAccounts": [{"email": "ray@example.org"}]}}
        monkeypatch.setattr(gcp.GCPNodeProvider, "bootstrap_config", lambda config: config | rays_part)
        monkeypatch.setattr(gcp, "construct_clients_from_provider_config", lambda _: (0, 0, compute, 0))
        config = gcp.Provider.bootstrap_config(yaml.safe_load(example("gcp")))
        sent = [(method, json.loads(body)) for _, method, body, _ in transport.request_sequence if body]
        return {name: kind["node_config"] for name, kind in config["available_node_types"].items()}, sent

    return bootstrap


def test_the_firewall_lets_in_ssh_from_the_range_and_the_nodes_themselves(bootstrap):
    nodes, sent = bootstrap([DONE] * 6)
    ssh, inside, others = (rule for _, rule in sent)
    assert (ssh["sourceRanges"], ssh["allowed"][0]["ports"]) == (["203.0.113.0/24"], ["22"])
    assert (others["sourceRanges"], others["denied"]) == (["0.0.0.0/0"], [{"IPProtocol": "all"}])
    assert max(ssh["priority"], inside["priority"]) < others["priority"] < 1000
    for _, rule in sent:
        assert rule["targetTags"] == inside["sourceTags"] == nodes["head"]["tags"]["items"]
        assert list(gcp.resource_faults("rule", rule, "Firewall")) == []
    assert nodes["worker"]["tags"] == nodes["head"]["tags"]


def test_rules_that_exist_are_replaced(bootstrap):
    _, sent = bootstrap([EXISTS, DONE, DONE] * 3)
    assert [method for method, _ in sent] == ["POST", "PUT"] * 3


def test_workers_may_use_storage_and_nothing_else(bootstrap):
    nodes, _ = bootstrap([DONE] * 6)
    (account,) = nodes["worker"]["serviceAccounts"]
    assert [scope.rpartition("/")[2] for scope in account["scopes"]] == ["devstorage.read_write"]
    assert gcp.check_node("worker", nodes["worker"]) == Findings()
