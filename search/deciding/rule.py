"""When a comparison is decided. The schedule stops by this rule, and the tables show its intervals."""

from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

from search.deciding.boundaries import LOOKS, whole_sets
from search.deciding.difference import Difference
from search.deciding.evidence import Pair, weigh
from search.deciding.finals import Finals
from search.store.manifest import Decide


def looks(decide: Decide, folds: int = 1) -> list[int]:
    """The numbers of repeats at which rounds end. Each holds every fold equally often."""
    fewest, most = decide.fewest * folds, decide.most // folds * folds
    wanted = (*LOOKS, most, *[fewest] * (fewest > LOOKS[0]))
    return [look for look in whole_sets(wanted, folds) if fewest <= look <= most]


class Look(NamedTuple):
    repeats: int
    """How many the comparison reads. Zero until its first round has ended."""
    next: int | None
    """How many it needs for its next look. None once it is over."""
    gave_up: bool = False
    """Most of its repeats failed."""


@dataclass(frozen=True)
class Rule:
    decide: Decide
    family: int

    def latest_look(self, own: Finals, other: Finals, ended: int) -> Look:
        """The first `ended` repeats of both cells are in."""
        reached = Look(0, looks(self.decide, own.rows.folds)[0])
        while reached.next is not None and reached.next <= ended:
            reached = self.look(own, other, reached.next)
        return reached

    def look(self, own: Finals, other: Finals, repeats: int) -> Look:
        """A comparison is over once it is decided, or more repeats would be of no use."""
        pair = Pair(own.first(repeats), other)
        if 2 * pair.paired.any(axis=1).sum() < repeats:
            return Look(repeats, None, gave_up=True)
        found = Difference(weigh([pair]), self.family, is_sequential=True, margin=self.decide.margin)
        if found.verdict != "unclear" or found.is_futile or isnan(found.evidence.rows_error):
            return Look(repeats, None)
        return Look(repeats, next((n for n in looks(self.decide, own.rows.folds) if n > repeats), None))
