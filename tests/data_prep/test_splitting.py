from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import data_prep
from data_prep import DataError, DataSpec
from tests.data_prep.tables import HEADER, as_csv, numbered, read


def texts(data):
    return [split.texts.to_pylist() for split in (data.train, data.validation, data.test) if split]


def test_splits_are_stratified_in_the_shares_asked(load):
    [data] = load(numbered(a=100, b=20), split=[60, 30, 10])
    counts = [np.bincount(split.labels).tolist() for split in (data.train, data.validation, data.test)]
    assert counts == [[60, 12], [30, 6], [10, 2]]
    assert all(
        text.endswith(data.classes[n]) for text, n in zip(texts(data)[0], data.train.labels, strict=True)
    )


def test_splits_depend_on_the_seed_and_not_on_the_order_of_rows(load):
    rows = numbered(a=30, b=30)
    [first], [again], [other] = load(rows), load([HEADER, *rows[:0:-1]]), load(rows, seed=1)
    assert list(map(set, texts(first))) == list(map(set, texts(again))) != list(map(set, texts(other)))
    assert first.fingerprint == load(rows)[0].fingerprint != other.fingerprint


def test_a_rare_class_goes_to_train_first_and_then_to_every_split(load):
    [data] = load(numbered(a=1, b=3, c=40))
    assert [np.bincount(s.labels)[:2].tolist() for s in (data.train, data.validation, data.test)] == [
        [1, 1],
        [0, 1],
        [0, 1],
    ]
    assert "Classes missing from test: 'a'." in data.limits


@given(
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abc"), st.integers(0, 150)), max_size=60),
    st.booleans(),
)
def test_no_row_is_lost_and_no_text_or_group_is_on_both_sides(tmp_path_factory, drawn, grouped):
    rows = [(f"{'Text' if user % 2 else 'text'} {n}", label, user) for n, label, user in drawn]
    rows += [(f"more {n}", "ab"[n % 2], 200 + n // 2) for n in range(40)]
    path = tmp_path_factory.getbasetemp() / "groups.csv"
    path.write_text(as_csv([(*HEADER, "user"), *rows]))
    [data] = data_prep.load(DataSpec(file=path, group="user" if grouped else None))
    assert Counter(text for part in texts(data) for text in part) == Counter(row[0] for row in rows)
    for one, other in combinations(texts(data), 2):
        assert not set(map(str.lower, one)) & set(map(str.lower, other))
        users = [{user for text, _, user in rows if text in part} for part in (one, other)]
        assert not (grouped and users[0] & users[1])


def test_groups_are_shared_out_near_the_shares(load):
    rows = [(f"text {n}", "ab"[n // 500], n // 10) for n in range(1000)]
    [data] = load([(*HEADER, "user"), *rows], group="user", split=[0.6, 0.2, 0.2])
    assert [np.bincount(s.labels).tolist() for s in (data.validation, data.test)] == [[100, 100], [100, 100]]


def test_folds_test_every_row_once(load):
    rows = numbered(a=21, b=11, c=7)
    folds = load(rows, folds="4")
    assert sorted(text for fold in folds for text in texts(fold)[2]) == sorted(row[0] for row in rows[1:])
    assert sorted(len(fold.test) for fold in folds) == [9, 10, 10, 10]
    assert len({fold.fingerprint for fold in folds}) == 4
    for fold in folds:
        assert len({text for part in texts(fold) for text in part}) == sum(map(len, texts(fold))) == 39


def test_validation_is_carved_from_train_and_the_test_file_is_untouched(write):
    test = [("held out", "a"), ("held out too", "b")]
    [data] = data_prep.load(DataSpec(train=write(numbered(a=20, b=20)), test=write([HEADER, *test], "t.csv")))
    assert (len(data.train), len(data.validation), texts(data)[2]) == (34, 6, ["held out", "held out too"])
    assert "Split the training rows into train 34, validation 6" in data.notes[0]


def test_train_and_validation_alone_have_no_test_split(write, load):
    spec = DataSpec(train=write(numbered(a=4, b=4)), validation=write(numbered(a=1, b=1), "v.csv"))
    assert data_prep.load(spec)[0].test is None
    assert load(numbered(a=10, b=10), split=[0.8, 0.2])[0].test is None


def test_a_column_of_splits_is_followed(load):
    rows = [(f"text {n}", "ab"[n % 2], ["Train", "train", "dev", "test"][n // 2]) for n in range(8)]
    [data] = load([(*HEADER, "split"), *rows])
    assert texts(data)[1:] == [["text 4", "text 5"], ["text 6", "text 7"]]


def marked(*splits):
    return [(*HEADER, "split"), *((f"text {n}", "ab"[n % 2], splits[n // 10]) for n in range(30))]


def test_the_column_of_splits_that_is_named_divides_a_training_file(write):
    [data] = data_prep.load(DataSpec(train=write(marked("train", "dev", "test")), split_column="split"))
    assert texts(data) == [[f"text {n}" for n in range(start, start + 10)] for start in (0, 10, 20)]


@pytest.mark.parametrize(("middle", "options"), [("eval", {}), ("train", {"split": [0.9, 0.1]})])
def test_a_column_of_splits_that_is_not_followed_is_noted(load, middle, options):
    [data] = load(marked("train", middle, "test"), **options)
    assert "Column 'split' of rows.csv is not followed" in data.notes[0]


def test_a_pattern_that_pools_given_splits_is_noted(write, tmp_path):
    for name in ("train.csv", "test.csv"):
        write(numbered(a=5, b=5), name)
    assert (
        "pooled, though their names hold splits"
        in data_prep.load(DataSpec(file="*.csv"), tmp_path)[0].notes[0]
    )


def test_test_rows_do_not_stand_in_for_training_rows_that_were_left_out(write):
    spec = DataSpec(train=write([HEADER, ("no label here", "")]), test=write(numbered(a=9, b=9), "t.csv"))
    with pytest.raises(DataError, match=r"no training row is left.*no label, left out: 1"):
        data_prep.load(spec)


@pytest.mark.parametrize(
    ("rows", "cause"), [(numbered(a=1, b=1), "split empty"), (numbered(a=9), "two classes")]
)
def test_rows_too_few_for_a_study_are_refused_but_still_summarised(load, summarise, rows, cause):
    with pytest.raises(DataError, match=cause):
        load(rows)
    assert "unusable" in [finding.kind for finding in summarise(rows).findings]


def test_what_would_spoil_a_comparison_is_counted(write):
    train = [*numbered(a=9, b=9, c=3), ("twice", "a"), ("twice", "a"), ("torn", "a"), ("torn", "b")]
    other = [HEADER, ("torn", "a"), ("new", "b")]
    spec = DataSpec(train=write(train), validation=write(other, "v.csv"))
    found = {finding.kind: finding.count for finding in data_prep.summarise(spec).findings}
    assert found == {"repeated": 2, "conflicting": 1, "overlap": 2, "missing_class": 1}


def test_a_limit_keeps_the_classes_shares_and_a_row_of_each(summarise):
    assert summarise(numbered(a=300, b=100), limit=40).classes == {"a": 30, "b": 10}
    summary = summarise(numbered(a=300, b=2), limit=20)
    assert summary.classes == {"a": 19, "b": 1}
    assert "Drew 20 of 302 rows" in summary.notes[0]
    with pytest.raises(DataError, match="`limit` is 2"):
        summarise(numbered(a=3, b=3, c=3), limit=2)


def test_a_limit_draws_by_the_seed_and_a_larger_one_only_adds_rows(write):
    rows = numbered(a=70, b=30)
    drawn = read(write(rows), limit=20)
    assert drawn == read(write([HEADER, *rows[:0:-1]]), limit=20)[::-1]
    assert drawn != read(write(rows), limit=20, seed=1)
    assert set(drawn) < set(read(write(rows), limit=21))
    assert read(write(rows), limit=1000) == rows[1:]


def test_a_limit_cuts_given_splits_in_proportion(write):
    spec = DataSpec(
        train=write(numbered(a=80, b=40)), validation=write(numbered("held", a=20, b=20), "v.csv"), limit=40
    )
    assert data_prep.summarise(spec).splits == {"train": {"a": 20, "b": 10}, "validation": {"a": 5, "b": 5}}
