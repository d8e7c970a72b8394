"""How a run stands: its best scores so far, and the time that it has left. Also for `status`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from search.store.manifest import Slot
from search.terminal import duration
from search.vocabulary import merit

_RECENT = 500
"""So many of the latest trials give the pace, which changes as workers come and go."""
_LONGEST_PAUSE = 30.0
"""Any longer time in which no trial ran says nothing of the pace."""
_OVERDUE = 0.1
"""Of the estimate at the last trial's end, the share that stays until another ends."""


def best_scores(slots: Iterable[Slot], scores: Mapping[str, float], metric: str) -> dict[int, float]:
    """By cell, the best validation score of a candidate whose seeds have all ended well.

    `scores` are those of the ok trials, by id. With no tuning, it is the mean of the final trials so far.
    """
    points: dict[tuple[int, int, int], list[str]] = defaultdict(list)
    for slot in slots:
        if slot.stage == "tune":
            points[slot.cell, slot.repeat, slot.number].append(slot.trial_id)
        elif slot.number < 0 and slot.trial_id in scores:
            points[slot.cell, 0, slot.number].append(slot.trial_id)
    found: dict[int, float] = {}
    for (cell, _, _), trials in points.items():
        if all(trial in scores for trial in trials):
            score = fmean([scores[trial] for trial in trials])
            if cell not in found or merit(metric, score) > merit(metric, found[cell]):
                found[cell] = score
    return found


def best_of(scores: Collection[float], metric: str) -> float | None:
    return max(scores, key=lambda score: merit(metric, score), default=None)


def score_text(score: float) -> str:
    """With three significant figures or more, whatever the metric's scale."""
    return f"{score:,.0f}" if 100 <= abs(score) < 1e9 else f"{score:#.3g}"


class Timed(NamedTuple):
    """A trial of this run that did not fail. The fields after the first two are its record's."""

    cell: int
    stage: str
    ended: float
    seconds: float
    fused: int | None

    @property
    def took(self) -> float:
        """Its `seconds` are only its share of its group's."""
        return self.seconds * (self.fused or 1)


def seconds_left(
    trials: Sequence[Timed], remaining: Mapping[tuple[int, str], int], now: float
) -> float | None:
    """The work that is left, at the pace so far. `remaining` counts trials by cell and stage."""
    recent = sorted(trials, key=lambda trial: trial.ended)[-_RECENT:]
    work = sum(trial.seconds for trial in recent)
    if not work:
        return None
    gaps = (min(trial.ended - last.ended, trial.took + _LONGEST_PAUSE) for last, trial in pairwise(recent))
    pace = (recent[0].took + sum(gaps)) / work
    known: dict[object, list[float]] = defaultdict(list)
    for trial in trials:
        known[trial.cell, trial.stage].append(trial.seconds)
        known[trial.cell].append(trial.seconds)
    usual = [work / len(recent)]
    each = {key: fmean(known[key] or known[key[0]] or usual) for key, count in remaining.items() if count > 0}
    # However many workers there are, the last trial takes its own time.
    left = max([pace * sum(remaining[key] * seconds for key, seconds in each.items()), *each.values()])
    return max(left - max(now - recent[-1].ended, 0), _OVERDUE * left)


def time_left(seconds: float, may_grow: bool) -> str:
    """Under `decide`, only the rounds that have begun are counted."""
    return f"{'at least' if may_grow else 'about'} {duration(max(seconds, 1))} left"
