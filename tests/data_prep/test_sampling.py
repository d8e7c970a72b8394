import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep import sample_shots, sample_validation, short_classes
from tests.data_prep.tables import numbered

labels = st.lists(st.integers(0, 5), min_size=1, max_size=120).map(np.array)
seeds = st.integers(0, 2**63 - 1)


@given(labels, st.integers(1, 10), st.integers(0, 10), seeds)
def test_shots_are_distinct_rows_up_to_the_count_and_nested(labels, shots, more, seed):
    few = sample_shots(labels, shots, seed)
    assert len(set(few)) == len(few)
    assert np.array_equal(np.bincount(labels[few]), np.minimum(np.bincount(labels), shots))
    assert set(few) <= set(sample_shots(labels, shots + more, seed))


def test_every_row_is_as_likely_as_any_other_of_its_class():
    labels = np.arange(20) % 2
    drawn = np.bincount(np.concatenate([sample_shots(labels, 2, seed) for seed in range(2000)]))
    assert np.abs(drawn / 2000 - 0.2).max() < 0.035


def test_more_classes_than_a_byte_holds_are_kept_apart():
    labels = np.arange(900) % 300
    assert sorted(labels[sample_shots(labels, 1, 0)]) == list(range(300))


def test_classes_short_of_the_shots_are_named(load):
    [data] = load(numbered(rare=1, usual=73))
    assert np.bincount(data.train.labels[sample_shots(data.train.labels, 8, 0)]).tolist() == [1, 8]
    assert short_classes(data, 8) == [("rare", 1)]


@given(labels, st.integers(6, 130), st.booleans(), seeds)
def test_weights_bring_a_sample_back_to_the_class_frequencies(labels, size, balanced, seed):
    rows, weights = sample_validation(labels, *((size // 6, None) if balanced else (None, size)), seed)
    assert len(set(rows)) == (
        np.minimum(np.bincount(labels), size // 6).sum() if balanced else min(size, len(labels))
    )
    assert weights.mean() == pytest.approx(1)
    assert np.bincount(labels[rows], weights) / len(rows) == pytest.approx(np.bincount(labels) / len(labels))


def test_a_sample_by_total_is_stratified():
    labels = np.repeat([0, 1, 2], [600, 300, 100])
    assert np.bincount(labels[sample_validation(labels, None, 50, 0)[0]]).tolist() == [30, 15, 5]
    assert len(sample_validation(labels, None, 2, 0)[0]) == 2
