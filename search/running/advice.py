"""What `run`, `plan` and `doctor` tell the user before any trial, in the same words."""

from collections import defaultdict

from search.comparison.caveats import planned_caveats
from search.comparison.wording import counted, listed
from search.placement.allocation import Allocation, Needs, Request, nearly_all, workers_sharing
from search.placement.gpu_memory import GpuMemory
from search.planning.changes import reasons_to_retrain
from search.planning.design import Design
from search.planning.notes import warnings_of
from search.scheduling.ended import Ended
from search.store.manifest import Manifest
from search.vocabulary import Place

_LONG_TUNING = 10
"""In generations."""
_GROUP_WORTH_A_GPU = 4


def study_notes(design: Design, manifest: Manifest, previous: Manifest | None, ended: Ended) -> list[str]:
    """What will disappoint, what limits the answer, and why the output's earlier trials do not all count."""
    notes = warnings_of(design) + planned_caveats(manifest) + reasons_to_retrain(previous, manifest)
    if previous and (count := len(ended.outdated.keys() & {slot.trial_id for slot in previous.slots})):
        notes.append(
            f"{count:,} earlier trials kept no answers on their validation rows for the new metric to score, "
            "so those that it needs are trained again."
            if previous.has_data
            else f"{count:,} earlier trials returned no score of the new metric's name, so they run again."
        )
    return notes


def gpu_notes(request: Request, allocation: Allocation, needs: Needs) -> list[str]:
    """A line for each cause that keeps some GPU from being used, or from being used in full."""
    if request.gpus_per_trial == 0:
        return []
    memory, notes = GpuMemory(request, allocation, needs), []
    unused: dict[str, list[str]] = defaultdict(list)
    for card in allocation.cards:
        place = Place(card.uuid, card)
        if card.fault:
            unused[card.fault].append(card.name)
        elif not allocation.gpus:
            continue
        elif not (workers := memory.workers(place)):
            notes.append(f"{memory.left([place])}, so it gets no worker until it has room.")
        elif workers < workers_sharing(allocation.gpus) and card.is_exclusive:
            notes.append(f"{card.name} allows only one process, so it gets one worker.")
        elif card.free < nearly_all(card.memory):
            notes.append(f"{memory.left([place])}, so it gets {counted(workers, 'worker')} for now.")
    instead = "" if allocation.gpus else ", so trials run on the CPU"
    causes = [
        f"{listed(names, most=4)} {'are' if names[1:] else 'is'} not used{instead}: {fault}"
        for fault, names in unused.items()
    ]
    return [line[0].upper() + line[1:] for line in (*causes, *notes)]


def unknown_costs(design: Design) -> list[str]:
    names = {
        setup.values["method"] for setup in design.setups if setup.config.source and setup.config.method.whole
    }
    return [
        f"Nothing tells how long {name} takes, so the time given may be far off." for name in sorted(names)
    ]


def idle_machine(design: Design, allocation: Allocation) -> list[str]:
    """One tuning alone has only a generation of trials to run at a time."""
    search = design.study.search
    tunings = [cell for cell in design.cells if cell.budget and not cell.grid]
    at_once = sum(map(design.first_round, tunings)) * search.generation * search.seeds
    is_long = any(cell.budget >= _LONG_TUNING * search.generation for cell in tunings)
    if not is_long or at_once >= allocation.workers * (_GROUP_WORTH_A_GPU if allocation.gpus else 1):
        return []
    return [
        f"Only {at_once} tuning trials can run at a time. A larger search.generation would keep this machine "
        "busier, but Optuna would then propose other points."
    ]
