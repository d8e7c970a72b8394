"""What the GCP provider adds to Ray's, with Google's client on a transport that sends nothing."""

import json

import pytest
import yaml
from googleapiclient.discovery import build
from googleapiclient.http import HttpMockSequence
from ray.autoscaler._private.gcp.node import GCPCompute
from ray.autoscaler.node_launch_exception import NodeLaunchException

from cluster.errors import Findings
from cluster.providers import gcp
from tests.cluster.examples import example

DONE = ({"status": "200"}, json.dumps({"name": "operation", "status": "DONE"}))
EXISTS = ({"status": "409"}, "{}")
CONFIG = yaml.safe_load(example("gcp"))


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


def test_a_disks_type_is_of_the_files_zone(bootstrap):
    nodes, _ = bootstrap([DONE] * 6)
    assert (
        nodes["head"]["disks"][0]["initializeParams"]["diskType"]
        == "zones/us-central1-a/diskTypes/pd-balanced"
    )


def test_workers_may_use_storage_and_nothing_else(bootstrap):
    nodes, _ = bootstrap([DONE] * 6)
    (account,) = nodes["worker"]["serviceAccounts"]
    assert [scope.rpartition("/")[2] for scope in account["scopes"]] == ["devstorage.read_write"]
    assert gcp.check_node("worker", nodes["worker"]) == Findings()


@pytest.fixture
def provider(monkeypatch):
    """Gives the provider, and the requests that it has made."""

    def provider(answers):
        transport = HttpMockSequence(answers)
        clients = (None, None, build("compute", "v1", http=transport, static_discovery=True), None)
        for module in ("cluster.providers.gcp", gcp.GCPNodeProvider.__module__):
            monkeypatch.setattr(f"{module}.construct_clients_from_provider_config", lambda _: clients)
        monkeypatch.setattr(GCPCompute, "get_new_authorized_http", lambda *_: transport)
        return gcp.Provider(CONFIG["provider"], "lab"), transport.request_sequence

    return provider


def test_every_ray_up_sets_the_range_for_ssh_again(provider):
    nodes, sent = provider([EXISTS, DONE, DONE])
    nodes.prepare_for_head_node(CONFIG)
    _, method, body, _ = sent[1]
    assert (method, json.loads(body)["sourceRanges"]) == ("PUT", ["203.0.113.0/24"])


def test_workers_all_begin_to_end_before_any_is_waited_for(provider):
    nodes, sent = provider([DONE, ({"status": "404"}, "{}"), DONE, DONE, DONE])
    nodes.terminate_nodes([f"ray-lab-worker-{name}-compute" for name in ("a", "gone", "c")])
    assert [method for _, method, _, _ in sent] == ["DELETE"] * 3 + ["GET"] * 2


@pytest.mark.parametrize(
    ("answers", "code"),
    [
        ([({"status": "403"}, {"error": {"message": "No GPUs", "errors": [{"reason": "quota"}]}})], "quota"),
        (
            [
                ({"status": "200"}, {"name": "operation"}),
                ({"status": "200"}, {"error": {"errors": [{"code": "EXHAUSTED", "message": "No GPUs"}]}}),
            ],
            "EXHAUSTED",
        ),
    ],
)
def test_a_refusal_reaches_the_autoscaler_in_googles_words(provider, answers, code):
    nodes, _ = provider([(headers, json.dumps(body)) for headers, body in answers])
    tags = {"ray-node-name": "ray-lab-worker", "ray-node-type": "worker"}
    with pytest.raises(NodeLaunchException) as caught:
        nodes.create_node(CONFIG["available_node_types"]["worker"]["node_config"], tags, 1)
    assert (caught.value.category, caught.value.description) == (code, "No GPUs")
