"""Which GPUs the installed torch can use, and which build would use the others. It imports no torch."""

import json
import runpy
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from search.placement.nvml import Driver
from search.vocabulary import Card

_LEAST_DRIVER = {12: 525, 13: 580}
_ANSWER_SECONDS = 120
_QUESTION = """
import json, torch
try:
    torch.cuda.init()
    uuids = [str(torch.cuda.get_device_properties(at).uuid) for at in range(torch.cuda.device_count())]
    print(json.dumps({"uuids": uuids, "kernels": torch.cuda.get_arch_list()}))
except Exception as error:
    print(json.dumps({"error": " ".join(str(error).split()).partition(". ")[0]}))
"""


@dataclass(frozen=True)
class Build:
    version: str
    cuda: tuple[int, int] | None
    is_for_rocm: bool = False

    def __str__(self) -> str:
        kind = f"CUDA {dotted(self.cuda)}" if self.cuda else "ROCm" if self.is_for_rocm else "CPUs"
        return f"torch {self.version} for {kind}"

    def should_run(self, card: Card, driver: Driver | None = None) -> bool:
        """By the table that PyTorch publishes. Others build for other cards, so only torch can deny it."""
        if self.cuda is None or (driver and driver.cuda[0] < self.cuda[0]):
            return False
        return card.capability >= (7, 5) if self.cuda >= (12, 8) else (5, 0) <= card.capability < (10, 0)


_PUBLISHED = {"cu130": Build("", (13, 0)), "cu126": Build("", (12, 6))}
"""For every release that episweep allows."""


@dataclass(frozen=True)
class TorchAnswer:
    """What torch says once it has started CUDA."""

    uuids: Sequence[str] = ()
    """In CUDA's order, without `GPU-` or `MIG-`."""
    kernels: Sequence[str] = ()
    error: str | None = None

    def has_kernels_for(self, card: Card) -> bool:
        """Machine code runs on later cards of its generation, and PTX on all later ones."""
        built = ((name.startswith("sm_"), name.partition("_")[2].rstrip("af")) for name in self.kernels)
        return any(
            divmod(int(level), 10) <= card.capability
            and (int(level) // 10 == card.capability[0] or not is_code)
            for is_code, level in built
        )


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


@cache
def installed() -> Build:
    spec = find_spec("torch")
    assert spec and spec.origin
    facts = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    major, minor = (facts["cuda"] or "0.0").split(".")[:2]
    cuda = (int(major), int(minor)) if facts["cuda"] else None
    return Build(facts["__version__"].partition("+")[0], cuda, bool(facts["hip"]))


@cache
def ask_torch(visible: str | None) -> TorchAnswer:
    """In another process, which takes seconds. `visible` is CUDA_VISIBLE_DEVICES, on which it depends."""
    command = [sys.executable, "-P", "-W", "ignore", "-c", _QUESTION]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return TorchAnswer(error=f"it hangs for over {_ANSWER_SECONDS} s")
    if done.returncode:
        return TorchAnswer(
            error=(done.stderr.strip() or f"it ends with status {done.returncode}").splitlines()[-1]
        )
    return TorchAnswer(**json.loads(done.stdout.splitlines()[-1]))


def judged(cards: Sequence[Card], driver: Driver, visible: str | None, is_thorough: bool) -> list[Card]:
    """Those that torch cannot use get a fault. It is asked only about doubtful ones, unless `is_thorough`."""
    build, sound = installed(), [card for card in cards if not card.fault]

    def cause(card: Card) -> str | None:
        if build.cuda is None:
            return f"this is {build}"
        if build.should_run(card, driver) and not is_thorough:
            return None
        answer = ask_torch(visible)
        if answer.error and driver.cuda[0] < build.cuda[0]:
            return f"{build} needs driver {_LEAST_DRIVER[build.cuda[0]]}, and this is {driver.version}"
        if answer.error:
            return f"{build} cannot start CUDA ({answer.error})"
        if not answer.has_kernels_for(card):
            return f"{build} has no kernels for compute capability {dotted(card.capability)}"
        return None

    def with_fault(card: Card) -> Card:
        found = None if card.fault else cause(card)
        return replace(card, fault=f"{found}. {_cure(card, sound, driver)}") if found else card

    return list(map(with_fault, cards))


def _cure(card: Card, cards: Sequence[Card], driver: Driver) -> str:
    """One build serves the whole machine: that which can use most of its GPUs' memory."""

    def served(name: str) -> float:
        return sum(each.memory for each in cards if _PUBLISHED[name].should_run(each, driver))

    best, build = max(_PUBLISHED, key=served), installed()
    if build.should_run(card, driver):
        return "The two should go together, so restart the machine or install torch anew"
    if _PUBLISHED[best].should_run(card, driver):
        options = f"--torch-backend {best} --reinstall-package torch"
        return f"To mend it: pip install uv && python -m uv pip install {options} torch=={build.version}"
    suited = [each for each in _PUBLISHED.values() if each.should_run(card)]
    if any(each.should_run(card, driver) for each in suited):
        return "No build of torch suits both it and this machine's other GPUs"
    if suited and suited[-1].cuda:
        return f"Update the NVIDIA driver to {_LEAST_DRIVER[suited[-1].cuda[0]]} or later"
    return "It is too old for today's torch"
