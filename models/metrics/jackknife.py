"""How much a score depends on which rows it was measured on, from the metric's own formula."""

import numpy as np
from numpy.typing import NDArray

from models.metrics.scored import Scored
from models.metrics.scores import Formula
from models.metrics.sums import Floats, Sums, SumsWithout

GROUPS = 100
"""A formula that is not one of sums is called this often, each time without one group of the rows."""
_NUMBERS_AT_ONCE = 2**21


def left_out(formula: Formula, rows: Scored) -> Floats:
    """The score without each row, or each group of rows, in turn. The rows must weigh the same."""
    size = len(rows.labels)
    if not formula.is_of_sums:
        groups = np.random.default_rng(0).permutation(size) % GROUPS if size > GROUPS else np.arange(size)
        return formula.of(rows.summed_by(Sums(1.0 * (groups != np.arange(min(size, GROUPS))[:, None]))))
    distinct, places = (np.arange(size), np.arange(size)) if formula.reads else rows.alike()
    classes = rows.probabilities.shape[-1] or len(rows.counts.true)
    step = max(_NUMBERS_AT_ONCE // classes, 1)
    blocks = (distinct[start : start + step] for start in range(0, len(distinct), step))
    return np.concatenate([formula.of(rows.summed_by(SumsWithout(size, own))) for own in blocks])[places]


def influence(formula: Formula, rows: Scored) -> NDArray[np.float32]:
    """Scaled so that the dot product of two trials' is the jackknife covariance of their scores."""
    scores = left_out(formula, rows)
    # Each row is in two pairs, so the pairs hold half as much information as independent ones would.
    factor = 2 if "joint_nll" in formula.reads else 1
    return np.asarray(
        (scores.mean() - scores) * np.sqrt(factor * (len(scores) - 1) / len(scores)), np.float32
    )
