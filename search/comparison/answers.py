"""The stored predictions of a cell's final trials."""

from collections.abc import Sequence

import numpy as np

from search.comparison.sweep import Sweep
from search.store import schema
from search.store.predictions import Answers
from search.store.records import read_trial_files


def read_answers(sweep: Sweep, cell: int, columns: Sequence[str]) -> dict[tuple[int, int], Answers]:
    """The stored predictions of a cell's ok final trials, by the position of repeat and seed.

    `columns` are those to read beside the labels and the predictions.
    """
    results, part = sweep.cells[cell].results, sweep.cells[cell].part
    places = [(int(repeat), int(seed)) for repeat, seed in np.argwhere(sweep.finals[cell] >= 0)]
    names = [schema.predictions_file(sweep.trial_id(sweep.finals[cell][place]), part) for place in places]
    tables = read_trial_files(results.folder, names, ["label", "prediction", *columns])
    return {
        place: Answers.of(table) for place, table in zip(places, tables, strict=True) if table is not None
    }
