"""`doctor`: what this machine has, what a run will use of it, and how to mend the difference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from search.comparison.wording import counted, listed
from search.placement import machines, nvml, torch_build
from search.placement.allocation import Needs, Request, allocate
from search.placement.gpu_memory import GpuMemory
from search.planning.memory import Memory
from search.running.advice import gpu_notes
from search.store.manifest import installed_versions
from search.vocabulary import Card

_BASE_WEIGHTS = 0.54e9
_BASE_TRIAL = Memory(shared=1.3e9, each=1.8e9, host=0.35e9)
"""Of roberta-base, with all its weights trained on short texts."""


@dataclass(frozen=True)
class Checkup:
    cores: int
    memory: float
    """In bytes."""
    versions: Mapping[str, str]
    torch: str
    driver: str | None
    gpus: Sequence[Card]
    """Those that a run will not use have a `fault`."""
    precision: str
    """What `precision: auto` will mean."""
    workers: Mapping[str, int]
    """For `heads` on a frozen encoder of base size, and for `fine_tuning` one."""
    notes: Sequence[str]

    def __str__(self) -> str:
        versions = (f"{name} {version}" for name, version in self.versions.items() if name != "torch")
        used = [card.name for card in self.gpus if not card.fault]
        lines = [
            f"This machine has {counted(self.cores, 'core')}, {self.memory / 1e9:.0f} GB of memory and "
            + (f"{counted(len(self.gpus), 'GPU')}:" if self.gpus else "no GPU."),
            *(f"  {_described(card)}" for card in self.gpus),
            f"It runs {listed([*filter(None, [self.driver]), self.torch])}.",
            f"Other versions: {', '.join(versions)}.",
            "",
            f"A run will use {listed(used, most=4) or 'the CPU'}, and fine-tune in {self.precision}.",
            f"With an encoder of base size, it would now have {counted(self.workers['heads'], 'worker')} "
            f"for heads, or {self.workers['fine_tuning']} for fine-tuning.",
            *(f"note: {note}" for note in self.notes),
        ]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))


def doctor() -> Checkup:
    """It takes no memory on any GPU, and changes nothing."""
    machine, request = machines.this_machine(is_thorough=True), Request()
    gpu, half, _ = request.hardware([machine])
    studies = {
        "heads": Needs(gpu, True, weights=_BASE_WEIGHTS),
        "fine_tuning": Needs(gpu, False, [_BASE_TRIAL.of(1)], _BASE_WEIGHTS, [_BASE_TRIAL], half),
    }
    workers = {}
    for name, needs in studies.items():
        allocation = allocate(request, [machine], needs)
        workers[name] = GpuMemory(request, allocation, needs).workers_now()
    driver = None
    with suppress(pynvml.NVMLError):  # A note has the cause.
        found = nvml.driver()
        driver = f"NVIDIA's driver {found.version} for CUDA up to {torch_build.dotted(found.cuda)}"
    return Checkup(
        cores=int(machine.cpus),
        memory=machine.memory,
        versions=installed_versions(),
        torch=str(torch_build.installed()),
        driver=driver,
        gpus=sorted(allocation.cards, key=lambda card: (len(card.number), card.number)),
        precision=(half if gpu else None) or "fp32",
        workers=workers,
        notes=gpu_notes(request, allocation, needs),
    )


def _described(card: Card) -> str:
    facts = [
        f"{card.free / 1e9:.1f} of {card.memory / 1e9:.0f} GB free",
        f"compute capability {torch_build.dotted(card.capability)}",
        *["one process at a time"] * card.is_exclusive,
    ]
    return f"{card.name}: {', '.join(facts) if card.uuid else 'no more is known'}"
