"""Labels that are numbers or have an order."""

import numpy as np
import pytest

import data_prep
from data_prep import DataError

SCORES = [f"{score / 8:g}" for score in range(41)] * 3


def rows(labels, column="label"):
    return [("text", column), *((f"text number {at} here", label) for at, label in enumerate(labels))]


def by_text(dataset):
    splits = dataset.train, dataset.validation, dataset.test
    pairs = (pair for split in splits for pair in zip(split.texts.to_pylist(), split.labels, strict=True))
    return [label for _, label in sorted(pairs, key=lambda pair: int(pair[0].split()[2]))]


@pytest.mark.parametrize(
    "labels",
    [["-2", "-1", "0", "1", "2"], ["1", "1.5", "2", "2.25", "2.5"], ["−1", ".5", "9", "1e1", "other"]],
)
def test_numbered_classes_are_ordered_as_numbers(summarise, labels):
    assert list(summarise(rows(labels[::-1] * 5)).classes) == labels


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        (SCORES, "label"),
        ([score.replace(".", ",") for score in SCORES], "label"),
        ([*SCORES, "NA", "", "unsure"], "label"),
        (np.random.default_rng(0).random(300).tolist(), "label"),
        (list(range(18, 80)) * 3, "label"),
        (list(range(101)) * 3, "score"),
    ],
)
def test_measurements_are_refused_until_the_target_is_stated(summarise, labels, column):
    with pytest.raises(DataError, match=r"look like measurements\. Set `target: number`"):
        summarise(rows(labels, column))


@pytest.mark.parametrize(
    "labels",
    [
        list(range(150)) * 3,
        [f"{code:03}" for code in range(7, 900, 13)] * 3,
        [*range(12), *range(12), "3,5", "1,11", "0,7"],
    ],
)
def test_ids_and_codes_are_classes(summarise, labels):
    assert len(summarise(rows(labels)).classes) == len({own for own in labels if "," not in str(own)})


def test_measurements_can_be_declared_classes(summarise):
    assert len(summarise(rows(SCORES), target="classes").classes) == 41


@pytest.mark.parametrize(
    "spell", [str, lambda text: text.replace(".", ","), lambda text: f" {float(text):+.3e} "]
)
def test_numbers_are_read_however_they_are_spelt(load, spell):
    [dataset], [plain] = (load(rows(own), target="number") for own in (map(spell, SCORES), SCORES))
    assert by_text(dataset) == list(map(float, SCORES))
    assert dataset.fingerprint == plain.fingerprint


def test_the_fingerprint_reads_fractions(summarise):
    edited = ["0.01", *SCORES[1:]]
    assert len({summarise(rows(own), target="number").fingerprint for own in (SCORES, edited)}) == 2


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["1", "2", "good"], "row 3 of rows.csv has 'good'.*`drop`"),
        (["1", "2", "inf"], "has 'inf'"),
        (["1", "2", "85%"], "no unit"),
        (["900", "1,250", "12,000"], "'1,250'.*thousands"),
        (["950", "1,250", "2,000", "12,345", "9,5"], "'1,250'.*thousands"),
        (["1.5", "2,5", "3"], "'2,5'"),
    ],
)
def test_what_is_no_number_or_could_be_two_is_refused(summarise, labels, cause):
    with pytest.raises(DataError, match=cause):
        summarise(rows(labels), target="number")


def test_missing_and_dropped_numbers_leave_their_rows_out(load):
    labels = [*SCORES, "", "NaN", "-99", "top"]
    [dataset] = load(rows(labels), target="number", drop=-99, rename={"top": 7})
    assert by_text(dataset) == [*map(float, SCORES), 7]
    assert any(note.startswith("Rows with no label, left out: 2") for note in dataset.notes)


def test_a_further_test_set_keeps_negative_numbers_and_the_renaming(load, write):
    other = write([("text", "label"), ("one more", "-2"), ("and another", "top")], "other.csv")
    [dataset] = load(rows([*SCORES, "top"]), target="number", rename={"top": 7}, tests={"other": other})
    assert (dataset.tests["other"].labels.tolist(), dataset.unknown_tests) == ([-2, 7], {})


def test_shots_and_splits_are_spread_over_the_range(load):
    values = np.random.default_rng(0).lognormal(size=1000)
    [dataset] = load(rows(values.tolist()), target="number")
    edges = np.quantile(values, [0.2, 0.4, 0.6, 0.8])
    assert np.bincount(np.digitize(dataset.test.labels, edges)).tolist() == [30] * 5
    drawn = {shots: data_prep.sample_shots(dataset.train.labels, shots, 3) for shots in (2, 8)}
    assert np.bincount(np.digitize(dataset.train.labels[drawn[8]], edges)).tolist() == [8] * 5
    assert set(drawn[2]) < set(drawn[8])


def test_a_validation_sample_of_mostly_equal_numbers_is_weighted_back():
    values = np.array([5.0] * 800 + [1.0] * 200)
    positions, weights = data_prep.sample_validation(values, per_class=10)
    assert np.average(values[positions], weights=weights) == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["4", "4.0", "3.50", ""], {}, ["3.5", "4"]),
        (["4", "3,5", "NA", "-1", "+4"], {}, ["-1", "3.5", "4"]),
        (["High", "low", "mid"], {"order": ["low", "mid", "high"]}, ["low", "mid", "High"]),
        ([2, 0, 1], {"names": ["poor", "fair", "good"]}, ["poor", "fair", "good"]),
        ([1, 2, 9, 10], {"merge": {"top": [9, 10], "weak": [1, 2]}}, ["weak", "top"]),
    ],
)
def test_ordered_classes_run_from_low_to_high(load, labels, options, classes):
    assert list(load(rows(labels * 9), target="ordinal", **options)[0].classes) == classes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "ordinal"}, "List them from low to high under `order`"),
        ({"target": "ordinal", "order": ["low", "high"]}, "`order` lacks the classes 'mid'"),
        ({"target": "ordinal", "order": ["low", "mdi", "high"]}, "Did you mean 'mid'"),
        ({"target": "ordinal", "several_labels": "multi"}, "`several_labels` does not go with"),
        ({"target": "number", "unknown": "low"}, "`unknown` does not go with"),
    ],
)
def test_an_order_that_is_not_known_is_refused(summarise, options, cause):
    with pytest.raises(ValueError if "go with" in cause else DataError, match=cause):
        summarise(rows(["low", "mid", "high"] * 9), **options)


def test_one_number_throughout_is_refused(load):
    with pytest.raises(DataError, match="every row has the label '3'"):
        load(rows(["3", "3.0"] * 9), target="number")


def test_numbers_that_a_tree_separator_cuts_are_classes(summarise):
    rows = [("text", "label"), *((f"text number {n}", f"{n % 3}.{n % 5}") for n in range(60))]
    assert len(summarise(rows, tree_separator=".").classes) == 15


def test_options_name_a_number_by_its_value(load, write):
    other = write(
        [("text", "label"), ("one more", "-999.0"), ("and another", "7.00"), ("last", "1")], "other.csv"
    )
    labels = [*SCORES, "-999", "-999.00", "7.0"]
    [dataset] = load(rows(labels), target="number", drop=-999, rename={7: 5}, tests={"other": other})
    assert by_text(dataset) == [*map(float, SCORES), 5]
    assert dataset.tests["other"].labels.tolist() == [5, 1]


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["0", "50", "50.0", "100", "unrated", "NA"], {"drop": "unrated"}, ["0", "50", "100"]),
        (["1", "1,5", "2", "n.a."], {"drop": ["n.a.", "2,0"]}, ["1", "1.5"]),
        (["0.0", "1.0", "2.0", "NA"], {"drop": ["0.0", "NA"], "words": {"1.0": "poor"}}, ["1", "2"]),
        (["none", "1", "2"], {"rename": {"none": 0}}, ["0", "1", "2"]),
        (["poor", "good", "NA"], {"order": ["poor", "good"]}, ["poor", "good"]),
        (["None", "mild", "NA"], {"order": ["none", "mild"]}, ["None", "mild"]),
        (["1.0", "5.0", "9.0"], {"order": [9, 5, 1]}, ["9", "5", "1"]),
    ],
)
def test_words_among_ratings_leave_the_numbers_numbers(load, labels, options, classes):
    [dataset] = load(rows(labels * 9), target="ordinal", **options)
    assert list(dataset.classes) == classes
    assert any("count the steps" in note for note in dataset.notes) == classes[0].isalpha()
