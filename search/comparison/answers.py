"""The stored predictions of a cell's final trials."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from search.comparison.sweep import Sweep
from search.store.predictions import Answers


def read_answers(sweep: Sweep, cell: int, columns: Sequence[str]) -> dict[tuple[int, int], Answers]:
    """The stored predictions of a cell's ok final trials, by the position of repeat and seed.

    `columns` are those to read beside the labels and the predictions.
    """
    results, part = sweep.cells[cell].results, sweep.cells[cell].part
    names = ["label", "prediction", *columns]
    places = [(int(repeat), int(seed)) for repeat, seed in np.argwhere(sweep.finals[cell] >= 0)]
    ids = [sweep.trial_id(sweep.finals[cell][place]) for place in places]
    with ThreadPoolExecutor(16) as pool:
        each = map if results.folder.is_local else pool.map
        tables = list(each(lambda trial_id: results.predictions(trial_id, names, part), ids))
    return {
        place: Answers.of(table) for place, table in zip(places, tables, strict=True) if table is not None
    }
