"""A mean score or a mean paired difference, with each source of its error: draws, test rows and collapses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, isfinite, log, nan, sqrt
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from search.deciding.finals import Finals, Floats

RAREST, COMMONEST = 0.1, 0.25
"""The rates that are allowed for while no collapse has been seen. Ruling out rarer ones would take hundreds
of trials, and allowing for commoner ones would keep a few trials from deciding even the widest gap."""


class CollapseRisk(NamedTuple):
    """How far a cell's true mean may lie from its trials' because it collapses more often than they did."""

    trials: float
    seen: float
    fall: float
    """What a collapse adds to the figure in question, times the cell's weight in it."""
    failed: float = 0
    """The mean leaves these out, but each may have been a collapse, as a divergence is."""

    @classmethod
    def of(cls, cell: Finals, counted: NDArray[np.bool_], weight: float) -> "CollapseRisk":
        scores, fell = cell.scores[counted], cell.collapsed[counted]
        failed = int(cell.failures[: np.flatnonzero(counted.any(axis=1))[-1] + 1].sum())
        if fell.all() or not (fell.any() or failed or cell.may_collapse):
            return cls(len(scores), 0, 0.0)
        floor = scores[fell].mean() if fell.any() else cell.floors[counted].mean()
        return cls(len(scores), int(fell.sum()), float(weight * (floor - scores[~fell].mean())), failed)

    def times(self, factor: float) -> "CollapseRisk":
        """Had it run so many times the trials."""
        return CollapseRisk(self.trials * factor, self.seen * factor, self.fall, self.failed * factor)

    def shift(self, level: float) -> float:
        """Were its rate at the upper end of Clopper and Pearson's one-sided interval."""
        if self.seen or self.failed:
            upper = scipy.special.betainccinv(self.seen + self.failed + 1, self.trials - self.seen, level)
            return float(upper - self.seen / self.trials) * self.fall
        upper = 1 - level ** (1 / self.trials)
        return min(upper, COMMONEST) * self.fall if upper > RAREST else 0.0


def trials_to_rule_out(level: float) -> int:
    """With no collapse in so many, none is allowed for."""
    return ceil(log(level) / log(1 - RAREST))


class Pair(NamedTuple):
    own: Finals
    other: Finals | None = None
    """It is subtracted."""
    weight: float = 1.0

    @property
    def sides(self) -> list[tuple[Finals, float]]:
        """Each cell, with its weight."""
        return [(self.own, self.weight), *([] if self.other is None else [(self.other, -self.weight)])]

    @property
    def paired(self) -> NDArray[np.bool_]:
        """The trials that both cells have."""
        return np.asarray(~np.isnan(self.own.scores + (0 if self.other is None else self.other.scores)))


@dataclass(frozen=True)
class Evidence:
    """NaN stands for unknown."""

    mean: float = nan
    repeats: int = 0
    folds: int = 1
    error: float = nan
    """The standard error on these test rows, from the luck of shots, seeds and tunings."""
    freedom: float = nan
    skew: float = 0.0
    """Of the mean."""
    held_error: float = 0.0
    """While a fold has had just one draw, `error` holds the luck of its rows too. This is that part."""
    rows_error: float = nan
    """The standard error from having these rows and not others, which no number of repeats shrinks."""
    rows_freedom: float = nan
    test_rows: int = 0
    step: float = nan
    """About what one test row, or one group of them, can move it by."""
    risks: Sequence[CollapseRisk] = ()


def weigh(pairs: Sequence[Pair]) -> Evidence:
    """Of the weighted sum of the pairs' differences. Each pair must have a trial that both its cells have.

    The seeds of a repeat share its tuning, and then make one independent draw. Otherwise each trial is one.
    """
    is_tuned = any(cell.is_tuned for pair in pairs for cell, _ in pair.sides)
    draws = [_Draws(pair, is_tuned) for pair in pairs]
    by_freedom: dict[int, list[_Draws]] = defaultdict(list)
    by_rows: dict[str, list[_Draws]] = defaultdict(list)
    for each in draws:
        by_freedom[each.freedom].append(each)
        by_rows[each.rows.name].append(each)

    moves = _summed([each.moves for each in draws])
    variance = float(moves @ moves)
    # Pairs may differ in their repeats, so the degrees of freedom are Satterthwaite's.
    parts = {df: float(np.square(_summed([d.moves for d in own])).sum()) for df, own in by_freedom.items()}
    freedom = float(min(parts))
    if freedom and any(parts.values()):
        freedom = sum(parts.values()) ** 2 / sum(part**2 / df for df, part in parts.items())
    weightiest = by_freedom[max(parts, key=parts.__getitem__)][0]

    on_rows = [_rows_variance(own) for own in by_rows.values()]
    return Evidence(
        mean=sum(each.mean for each in draws),
        repeats=weightiest.repeats,
        folds=weightiest.rows.folds,
        error=sqrt(variance) if freedom else nan,
        freedom=min(freedom, max(parts)) or nan,
        skew=float((moves**3).sum() / variance**1.5) if variance > 0 else 0.0,
        held_error=sqrt(sum(np.square(each.influence).sum() for each in draws if each.holds_rows)),
        rows_error=sqrt(sum(own for own, _ in on_rows)),
        rows_freedom=max(sum(own for _, own in on_rows), 1),
        test_rows=sum(own[0].rows.size for own in by_rows.values()),
        step=sqrt(sum(sum(each.step for each in own) ** 2 for own in by_rows.values())),
        risks=_risks(pairs),
    )


class _Draws:
    """One pair's independent draws. A *move* is a draw's share of the mean's error: their squares add up."""

    def __init__(self, pair: Pair, is_tuned: bool) -> None:
        self.rows, paired = pair.own.rows, pair.paired
        repeat, seed = np.nonzero(paired)
        self.repeats = int(repeat[-1]) + 1
        scores = sum(weight * cell.scores[paired] for cell, weight in pair.sides)
        influences = sum(weight * cell.influences[paired] for cell, weight in pair.sides)
        # Scores and influences are averaged and centred alike, so they go side by side.
        values, place = np.column_stack([scores, influences]), repeat * paired.shape[1] + seed
        if is_tuned and self.repeats > 1:
            repeat, starts, sizes = np.unique(repeat, return_index=True, return_counts=True)
            values, place = np.add.reduceat(values, starts) / sizes[:, None], repeat
        values /= len(values)
        in_fold = 1.0 * (repeat % self.rows.folds == np.arange(self.rows.folds)[:, None])
        sums, counts = in_fold @ values, in_fold.sum(axis=1)
        self.mean, self.influence = float(sums[:, 0].sum()), sums[:, 1:]

        self.holds_rows = bool((counts == 1).any()) and len(values) > 1
        if self.holds_rows:
            moves, self.freedom = values.copy(), len(values) - 1
            moves[:, 0] = (values[:, 0] - values[:, 0].mean()) * sqrt(len(values) / self.freedom)
        else:
            sizes, self.freedom = (counts @ in_fold)[:, None], len(values) - int(np.count_nonzero(counts))
            moves = (values - in_fold.T @ sums / sizes) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        placed = np.zeros((place[-1] + 1, moves.shape[1]))
        placed[place] = moves
        self.moves, self.influence_moves = placed[:, 0], placed[:, 1:]

        cells = [cell for cell, _ in pair.sides]
        self.learns = any(cell.learns for cell in cells)
        self.is_known = isfinite(sum(cell.floors[paired].sum() for cell in cells))
        self.step = pair.weight * max(cell.steps[paired].mean() for cell in cells) / self.rows.folds


def _rows_variance(draws: Sequence[_Draws]) -> tuple[float, int]:
    """Of pairs on the same rows, with its degrees of freedom.

    What the rows do to each draw alone is in the draws' spread already. The rest is what they do to all.
    """
    if not all(each.is_known for each in draws):
        return nan, 0
    influence, rows = sum(each.influence for each in draws), draws[0].rows
    whole = float(np.square(influence).sum())
    alone = float(np.square(_summed([each.influence_moves for each in draws])).sum())
    training = rows.training_luck * whole if any(each.learns for each in draws) else 0
    freedom = np.maximum(np.count_nonzero(influence, axis=1) - 1, 0).sum()
    return max(whole - alone, 0) + training, int(freedom)


def _risks(pairs: Sequence[Pair]) -> list[CollapseRisk]:
    """A cell that is in several pairs counts once, on the trials that it has in any."""
    found: dict[int, tuple[Finals, NDArray[np.bool_], float]] = {}
    for pair in pairs:
        for cell, weight in pair.sides:
            _, counted, so_far = found.get(id(cell), (cell, pair.paired, 0.0))
            found[id(cell)] = cell, counted | pair.paired, so_far + weight
    return [risk for each in found.values() if (risk := CollapseRisk.of(*each)).fall]


def _summed(arrays: Sequence[Floats]) -> Floats:
    """They may differ in length."""
    total = np.zeros((max(map(len, arrays)), *arrays[0].shape[1:]))
    for array in arrays:
        total[: len(array)] += array
    return total
