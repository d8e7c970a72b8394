"""What a trial asks of a worker: with which others it can be fused, how much memory, and how long."""

from collections.abc import Hashable
from dataclasses import dataclass

from models.settings.shape import fuses_exactly, shape_of
from search.planning.memory import Memory, trial_memory
from search.planning.trials import Trial
from search.planning.work import Work, work_of

GROUP_ON_A_GPU, _HEADS_ON_A_CPU = 64, 32
_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class Demand:
    shape: Hashable | None
    """Equal for trials that can be fused. None for one that always runs alone."""
    is_head: bool
    """One core suits it: it reads cached features, or is a whole model that needs no GPU."""
    is_exact: bool
    """A CPU gives it the same bits in any group."""
    memory: Memory
    work: Work

    def group_size(self, fuse: int | None, gpu: bool) -> int:
        """The most trials in its group, where `fuse` is what the user asked for."""
        if self.shape is None:
            return 1
        if fuse is not None:
            return fuse
        if gpu:
            return GROUP_ON_A_GPU
        return _HEADS_ON_A_CPU if self.is_exact else 1


class Demands:
    """Remembers the latest ones, since the seeds of a cell all ask the same."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Demand] = {}

    def of(self, trial: Trial) -> Demand:
        key = (
            trial.setup.key,
            trial.source,
            *(row_set.size for row_set in trial.row_sets.values()),
            trial.stage,
        )
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = demand_of(trial)
        return self._known[key]


def demand_of(trial: Trial) -> Demand:
    config, source, row_sets = trial.setup.config, trial.source, trial.row_sets.values()
    classes = len(source.labels.names)
    shared_rows = sum(row_set.size for row_set in row_sets if row_set.size == len(row_set.split))
    own_rows = sum(row_set.size for row_set in row_sets) - shared_rows
    texts = source.most_tokens, source.mean_tokens(config.settings.max_length), trial.row_sets["train"].size
    return Demand(
        shape_of(config, classes, {part: row_set.size for part, row_set in trial.row_sets.items()}),
        config.is_light,
        fuses_exactly(config),
        trial_memory(config, classes, own_rows, shared_rows, *texts),
        work_of(trial),
    )
