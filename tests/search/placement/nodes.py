import math

from search.placement.machines import Node
from search.vocabulary import Card

_CAPABILITIES = {"bf16": (8, 0), "fp16": (7, 0), None: (6, 0)}


def node(cpus, gpus, memory=math.inf, gpu_memory=8e9, gpu_half="bf16", cpu_half=None):
    """A machine with equal, empty GPUs. They have no UUIDs, so trials there compute on the CPU."""
    cards = (Card(gpu_memory, capability=_CAPABILITIES[gpu_half], number=str(at)) for at in range(gpus))
    return Node(cpus, gpus, memory, tuple(cards), cpu_half)
