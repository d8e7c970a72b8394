"""What a run makes of the GPUs as they are now, in the same words for `run`, `plan` and `doctor`."""

from collections import defaultdict

from search.comparison.wording import counted, listed
from search.placement.allocation import Allocation, Needs, Request, nearly_all, workers_sharing
from search.placement.gpu_memory import GpuMemory
from search.vocabulary import Place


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
