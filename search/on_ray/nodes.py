"""The nodes of a Ray that exists."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.placement import machines
from search.placement.machines import Node

_ANSWER_SECONDS = 60.0


def ray_nodes() -> dict[str, Node]:
    """By their ids, with the cores and GPUs that Ray may give out, and nothing else."""
    return {node["NodeID"]: _as_counted(node, Node(0, 0)) for node in _alive()}


def described_nodes() -> list[Node]:
    """Also with their memory and their GPUs. Ray knows neither, so each node is asked."""
    here, nodes = ray.get_runtime_context().get_node_id(), _alive()
    ask = ray.remote(machines.this_machine)
    asked = {
        node["NodeID"]: ask.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in nodes
        if node["NodeID"] != here or node["Resources"].get("GPU")  # This process may see other GPUs.
    }
    found = {} if here in asked else {here: machines.this_machine()}
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    for name, answer in asked.items():
        with suppress(ray.exceptions.RayError):  # One that has just left is no reason to stop.
            found[name] = ray.get(answer, timeout=0)
    return [_as_counted(node, found.get(node["NodeID"], Node(0, 0))) for node in nodes]


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _as_counted(node: dict[str, Any], machine: Node) -> Node:
    gpus, name = int(node["Resources"].get("GPU", 0)), node["NodeManagerHostname"]
    fault = f"Ray was started with {gpus} of the node's GPUs"
    cards = (
        replace(card, node=name, fault=card.fault or (fault if place >= gpus else None))
        for place, card in enumerate(machine.cards)
        if card.number or not gpus  # Ray may have found GPUs that NVML cannot.
    )
    return replace(machine, cpus=node["Resources"].get("CPU", 0), ray_gpus=gpus, cards=tuple(cards))
