"""The validation rows that rank cells are kept from all that tunes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from data_prep.types import Split
from search.planning.design import Design
from search.planning.rows import HELD_OUT, WHOLE_VALIDATION, RowSource
from search.planning.trials import make_trial
from search.study import load_study


def split(labels, word="row"):
    return Split(
        pa.array([f"{word} {row}" for row in range(len(labels))], pa.large_string()), np.array(labels)
    )


def rows(toy, labels, stage, repeat=0, seed=0, unknown=None, **fixed):
    """The texts of each part of a trial whose validation split has these labels."""
    design = Design.of(load_study(toy.study(fixed)))
    ((source,),) = design.sources.values()
    source = RowSource(replace(source.dataset, validation=split(labels), unknown_validation=unknown))
    trial = make_trial(design.setups[0], source, stage, repeat, seed)
    return {part: set(row_set.texts()) for part, row_set in trial.row_sets.items()}


EVEN = [0, 1, 2, 3] * 10


@pytest.mark.parametrize("validation", ["shots", "full", 12])
@pytest.mark.parametrize(("stage", "fixed"), [("tune", {}), ("final", {"select_epoch": "best"})])
@pytest.mark.parametrize("repeat", [0, 1])
def test_nothing_is_chosen_on_held_out_rows(toy, validation, stage, fixed, repeat):
    held = rows(toy, EVEN, "final", repeat, shots=1)[HELD_OUT]
    assert len(held) == 20
    for seed in range(3):
        read = rows(toy, EVEN, stage, repeat, seed, shots=3, validation=validation, **fixed)["validation"]
        assert len(read) == (20 if validation == "full" else 12)
        assert not read & held


def test_a_final_trial_that_chooses_no_epoch_keeps_the_whole_split(toy):
    assert len(rows(toy, EVEN, "final", validation="full")["validation"]) == 40


def test_all_cells_and_seeds_share_the_rows_and_two_repeats_use_them_all(toy):
    first, second = (rows(toy, EVEN, "final", repeat, shots=1) for repeat in (0, 1))
    assert rows(toy, EVEN, "final", seed=4, shots="all")[HELD_OUT] == first[HELD_OUT]
    assert first[HELD_OUT] | second[HELD_OUT] == first[WHOLE_VALIDATION]
    assert Counter(EVEN[int(text.split()[1])] for text in first[HELD_OUT]) == dict.fromkeys(range(4), 5)


@pytest.mark.parametrize("repeat", [0, 1])
def test_tuning_keeps_the_only_row_of_a_class(toy, repeat):
    assert "row 0" in rows(toy, [0, 1, 1, 2, 2], "tune", repeat)["validation"]
    assert HELD_OUT not in rows(toy, [0, 1, 2], "final", repeat)


def test_a_large_split_gives_a_thousand_rows_and_tuning_keeps_the_rest(toy):
    final = rows(toy, EVEN * 125, "final")
    assert len(final[HELD_OUT]) == 1000
    assert WHOLE_VALIDATION not in final
    assert len(rows(toy, EVEN * 125, "tune", validation="full")["validation"]) == 4000


def test_rows_of_unknown_classes_are_held_out_alike(toy):
    unknown = split([0] * 8, "unknown")
    held = rows(toy, EVEN, "final", unknown=unknown)[f"unknown_{HELD_OUT}"]
    read = rows(toy, EVEN, "tune", unknown=unknown, validation="full")["unknown_validation"]
    assert (len(held), len(held | read), len(read)) == (4, 8, 4)
