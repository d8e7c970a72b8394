"""How many workers run at once, and what each reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from search.errors import StudyError
from search.placement.machines import Node
from search.planning.demand import demand_of
from search.planning.design import Design
from search.planning.memory import Memory, llm_bytes, weight_bytes
from search.planning.notes import precisions
from search.planning.trials import HALF_PRECISIONS, Hardware, least_half
from search.vocabulary import Card

CONTEXT_BYTES = 0.6e9
"""What CUDA itself takes of a GPU for each process."""
LEAST_ROOM = 0.5e9
"""Of a GPU, for each worker's jobs."""

_WORKERS_A_GPU = 4
_GROUP_THAT_FILLS_A_GPU = 8
"""Smaller groups of whole encoders leave it waiting for launches."""
_WORKER_BYTES = {False: 1.5e9, True: 3.5e9}
"""What a worker with a base-size encoder needs, without and with that encoder being trained."""
_IDLE_WORKER_BYTES = 0.4e9
_LEAST_HOST_ROOM = 0.25e9
"""So much of a worker's own bytes is spare."""
_USABLE = 0.92
"""Of a GPU's memory."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves it to episweep."""

    workers: int | None = None
    threads: int | None = None
    gpus_per_trial: float | None = None
    fuse: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise StudyError("--workers cannot be negative")
        if self.threads is not None and self.threads < 1:
            raise StudyError("--threads must be at least 1")
        if self.gpus_per_trial is not None and not (
            self.gpus_per_trial == 0 or 0.01 <= self.gpus_per_trial <= 1
        ):
            raise StudyError("--gpus-per-trial must be 0, or from 0.01 to 1: a trial trains on one GPU")
        if self.fuse is not None and (not isinstance(self.fuse, int) or self.fuse < 1):
            raise StudyError("--fuse must be a whole number of trials, at least 1; 1 turns fusing off")

    def hardware(self, nodes: Sequence[Node], gpus_will_come: bool = False) -> Hardware:
        """What the encoder will run on. GPUs that have yet to join are taken to be recent ones.

        A study has one precision: the best that at least half the GPUs' memory does natively.
        """
        cards = [card for node in nodes for card in node.usable]
        if (gpus_will_come or cards) if self.gpus_per_trial is None else self.gpus_per_trial > 0:
            cards = cards or [Card()]
            lead = {
                half: sum(c.memory * (1 if c.does(half) else -1) for c in cards) for half in HALF_PRECISIONS
            }
            return Hardware(True, next(half for half in HALF_PRECISIONS if lead[half] >= 0))
        return Hardware(False, least_half([node.cpu_half for node in nodes if node.cpus] or [None]))


@dataclass(frozen=True)
class Needs:
    """What a study's trials need, at the corners of their spaces. Memory is in bytes."""

    gpu: bool
    has_heads: bool
    """Some trials train only a head, on cached features."""
    encoder_trials: Sequence[float] = ()
    """The memory of each trial that trains the encoder, or is a whole model that may use a GPU."""
    weights: float = 0.0
    """Of the largest encoder and the largest language model."""
    stacked: Sequence[Memory] = ()
    """Of the trials that train the encoder's own weights, and can be fused."""
    half: str | None = None
    """The best half precision that some trial uses, and that the GPUs are expected to do natively."""
    llm: float = 0.0
    """The language model's share of `weights`."""

    @property
    def host_bytes(self) -> float:
        """What a worker needs of its node's own memory. A language model passes through it to a GPU."""
        return _WORKER_BYTES[bool(self.encoder_trials)] + self.llm

    @classmethod
    def of(cls, design: Design) -> "Needs":
        demands = [
            (setup.config.settings.train, demand_of(design.first_final(cell, setup)))
            for cell in design.cells
            for setup in cell.probes
            if not setup.config.is_light
        ]
        emulates = (design.present or design.hardware).emulates
        used = {value for _, value in precisions(design.setups) if not emulates(value)}
        configs = [setup.config for setup in design.setups]
        encoders = [config.pretrained["encoder"] for config in configs if "encoder" in config.pretrained]
        llm = max(map(llm_bytes, configs))
        return cls(
            design.hardware.gpu,
            len(demands) < len(design.setups),
            [demand.memory.of(1) for _, demand in demands],
            max(map(weight_bytes, encoders), default=0.0) + llm,
            [demand.memory for train, demand in demands if train in ("top", "all") and demand.shape],
            next((half for half in HALF_PRECISIONS if half in used), None),
            llm,
        )


@dataclass(frozen=True)
class Allocation:
    workers: int
    """How many fit on the nodes that are there now, if they are empty. These take any job."""
    threads: int
    cpus: float
    """What each worker reserves. It is under one where more workers were asked for than there are cores."""
    gpus: float
    cpu_workers: int = 0
    """Further workers on the cores that those with GPUs leave idle. They take only heads."""
    uses_idle_cores: bool = field(default=False, compare=False)
    """Whether nodes that join later get such workers too."""
    host_room: float = field(default=math.inf, compare=False)
    """The bytes of its node's memory that each worker has for a group: on a GPU, for its best epochs."""
    cards: tuple[Card, ...] = field(default=(), compare=False)
    """Of the nodes that are there now. Those that this study leaves out have a fault too."""

    def devices(self, workers: int) -> int:
        """How many GPUs these many workers have. Without GPUs, each is a device."""
        return math.ceil(workers / workers_sharing(self.gpus or 1))


def nearly_all(memory: float) -> float:
    """A GPU with so much of this free counts as empty. The driver and a display take the rest."""
    return memory - min(max(0.1 * memory, 2e9), 0.3 * memory)


def room_on_gpu(memory: float, workers: int, weights: float) -> float:
    """The bytes left for jobs, once each of the GPU's workers has started and has loaded the encoder."""
    return _USABLE * memory - workers * (CONTEXT_BYTES + weights)


def worker_bytes(needs: Needs) -> float:
    """The least of a GPU that one worker can do with."""
    return (CONTEXT_BYTES + needs.weights + LEAST_ROOM) / _USABLE


def workers_on_gpu(needs: Needs, memory: float, fuse: int | None) -> int:
    """As many as can be busy at once, but not so many that the largest trial has no room."""
    most = _WORKERS_A_GPU
    if needs.stacked and fuse != 1:
        # Some compute while others launch, unless that leaves each with too small a group.
        sizes = [
            min(each.trials_in(room_on_gpu(memory, count, needs.weights) / count) for each in needs.stacked)
            for count in range(1, most + 1)
        ]
        most = sum(size >= min(sizes[0], fuse or math.inf, _GROUP_THAT_FILLS_A_GPU) for size in sizes)
    largest = max(needs.encoder_trials, default=0.0)
    smallest = max(0.0 if needs.has_heads else min(needs.encoder_trials), LEAST_ROOM)
    fitting = (
        count
        for count in range(most, 1, -1)
        if room_on_gpu(memory, count, needs.weights) >= max(largest, count * smallest)
    )
    return next(fitting, 1 + (needs.has_heads and memory >= 2 * worker_bytes(needs)))


def allocate(request: Request, nodes: Sequence[Node], needs: Needs, may_grow: bool = False) -> Allocation:
    """Divide the nodes among workers. With `may_grow`, nodes that are absent may yet come."""
    nodes = _for_study(nodes, needs)
    cards = tuple(card for node in nodes for card in node.cards)
    usable = [node for node in nodes if node.cpus and (node.usable or not needs.gpu)]
    gpus = request.gpus_per_trial or 0.0
    chooses_gpus = needs.gpu and not gpus
    leaves_cores = chooses_gpus and needs.has_heads and not request.workers
    if not usable:
        if needs.gpu and not may_grow:
            causes = "; ".join(dict.fromkeys(card.fault for card in cards if card.fault))
            lack = f"none can be used: {causes}" if causes else "no GPU is visible"
            raise StudyError(f"each trial asks for {gpus or 1:g} of a GPU, but {lack}")
        if chooses_gpus:
            gpus = 0.5 if needs.encoder_trials else 1 / _WORKERS_A_GPU
        return Allocation(0, request.threads or 1, request.threads or 1, gpus, 0, leaves_cores, cards=cards)

    if request.workers:
        counts = _as_asked(request, request.workers, usable, needs, may_grow)
    else:
        sound = [card for node in usable for card in node.usable]
        counts = [_by_default(request, node, needs, sound) for node in usable]
    pairs = list(zip(usable, counts, strict=True))
    if chooses_gpus:
        # Ray fills one GPU before the next, so fewer workers than fit must each ask for more.
        sharing = (max if request.workers else min)(math.ceil(count / node.gpus) for node, count in pairs)
        gpus = math.floor(100 / sharing) / 100
        pairs = pairs if request.workers else [(node, node.gpus * sharing) for node in usable]

    cores_each = min(node.cpus / count for node, count in pairs)
    threads = request.threads or (1 if leaves_cores else max(int(cores_each), 1))
    cpus = min(threads, math.floor(cores_each * 100) / 100)
    total = sum(count for _, count in pairs)
    spare = {node: _spare_workers(node, cpus, gpus, needs) if leaves_cores else 0 for node in nodes}
    host_room = min(
        (node.memory - spare[node] * _WORKER_BYTES[False]) / count - needs.host_bytes for node, count in pairs
    )
    beside = sum(spare[node] for node in nodes)
    workers = min(total, request.workers or total)
    host_room = max(host_room, _LEAST_HOST_ROOM)
    return Allocation(workers, threads, cpus, gpus, beside, leaves_cores, host_room, cards)


def _for_study(nodes: Sequence[Node], needs: Needs) -> list[Node]:
    """A GPU that would hold the study back, or has no room for a worker, is left out if others are better."""

    def lack(card: Card) -> str | None:
        if not card.does(needs.half):
            return f"the study's other GPUs compute in {needs.half}, which this kind lacks"
        if card.memory < worker_bytes(needs):
            return f"a worker of this study needs {worker_bytes(needs) / 1e9:.1f} GB, and this kind has less"
        return None

    if not needs.gpu or all(lack(card) for node in nodes for card in node.usable):
        return list(nodes)
    marked = ([replace(card, fault=card.fault or lack(card)) for card in node.cards] for node in nodes)
    return [replace(node, cards=tuple(cards)) for node, cards in zip(nodes, marked, strict=True)]


def roomiest_first(allocation: Allocation) -> list[Card]:
    """The GPUs that the run uses."""
    cards = [card for card in allocation.cards if allocation.gpus and not card.fault]
    return sorted(cards, key=lambda card: -card.free)


def workers_sharing(gpus: float) -> int:
    """How many workers that each reserve this much go to one GPU."""
    return math.floor(1 / gpus + 1e-9)


def workers_on(node: Node, allocation: Allocation) -> int:
    """How many of the allocation's workers Ray can place on the node."""
    by_cores = int(node.cpus / allocation.cpus + 1e-9)
    return min(by_cores, node.gpus * workers_sharing(allocation.gpus)) if allocation.gpus else by_cores


def workers_in_memory(
    request: Request, node: Node, needs: Needs, allocation: Allocation, is_beside_gpus: bool
) -> float:
    """How many may take jobs, on each GPU or else on the node. Ray places them with no regard to memory."""
    if request.workers or request.gpus_per_trial:
        return math.inf
    if is_beside_gpus:
        return _spare_workers(node, allocation.cpus, allocation.gpus, needs)
    placed, each = workers_on(node, allocation), needs.host_bytes
    room = int(min((node.memory - placed * _IDLE_WORKER_BYTES) / (each - _IDLE_WORKER_BYTES), placed))
    return max(room // max(node.gpus, 1), 1 + needs.has_heads) if allocation.gpus else max(room, 1)


def _most_workers(request: Request, node: Node, needs: Needs) -> int:
    if needs.gpu:
        return node.gpus * workers_sharing(request.gpus_per_trial or 1 / _WORKERS_A_GPU)
    return max(int(node.cpus // (request.threads or 1)), 1)


def _as_asked(
    request: Request, workers: int, nodes: Sequence[Node], needs: Needs, may_grow: bool
) -> list[int]:
    most = [_most_workers(request, node, needs) for node in nodes]
    if needs.gpu and workers > sum(most) and not may_grow:
        raise StudyError(
            f"{workers} workers at {request.gpus_per_trial or 1 / _WORKERS_A_GPU:g} of a GPU each "
            f"can never run at once: {sum(most)} fit"
        )
    # Spread in proportion, so that a GPU box with fewer workers still gives each its share of cores.
    pending = min(workers, sum(most)) if may_grow else workers
    return [math.ceil(pending * count / sum(most)) for count in most]


def _by_default(request: Request, node: Node, needs: Needs, cards: Sequence[Card]) -> int:
    """Ray shares all GPUs alike, so the largest of `cards` decides. On the others, some workers wait."""
    most = _most_workers(request, node, needs)
    if request.gpus_per_trial:
        return most
    room = int(min(node.memory / needs.host_bytes, node.cpus))
    if not needs.gpu:
        return max(min(most, room), 1)
    sizes = [card.memory for card in cards if not card.is_exclusive]
    if not sizes:
        return node.gpus
    # With heads there are two at least, or a head would hold a whole GPU.
    return node.gpus * max(
        min(workers_on_gpu(needs, max(sizes), request.fuse), room // node.gpus), 1 + needs.has_heads
    )


def _spare_workers(node: Node, cpus: float, gpus: float, needs: Needs) -> int:
    """How many workers of one core fit beside those that have the node's GPUs."""
    taken = node.gpus * workers_sharing(gpus)
    share = max((card.memory for card in node.usable), default=0.0) * gpus
    best_epochs = max((each.host * each.trials_in(share) for each in needs.stacked), default=0.0)
    memory = node.memory - taken * (needs.host_bytes + best_epochs)
    return max(int(min(node.cpus - taken * cpus, memory / _WORKER_BYTES[False])), 0)
