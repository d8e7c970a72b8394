"""The seeded, stratified sample that `limit` asks for."""

import numpy as np
from numpy.typing import NDArray

from data_prep.errors import DataError


def sample(lots: NDArray[np.uint64], strata: NDArray[np.int64], limit: int) -> NDArray[np.intp]:
    """The positions, in order, of `limit` rows: those with the lowest lots in each stratum."""
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    if limit < len(sizes):
        raise DataError(
            f"`limit` is {limit:,}, but one row of each class in each given split makes {len(sizes):,}"
        )
    order = np.lexsort((lots, stratum))
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # Sainte-Laguë's rule keeps the shares, and a larger limit only adds rows. First rows come before all.
    turn = np.where(rank == 0, 0, (rank + 0.5) / np.repeat(sizes, sizes))
    return np.sort(order[np.argsort(turn, kind="stable")[:limit]])
