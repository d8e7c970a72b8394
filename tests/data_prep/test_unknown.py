"""Classes that no model learns."""

import pytest

import data_prep
from data_prep.errors import DataError
from data_prep.spec import checked


@pytest.fixture
def load(tmp_path):
    rows = [f"{name} text {number},{name}" for name in ("a:x", "a:y", "b:z", "Other") for number in range(20)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    return lambda **options: data_prep.load(checked({"file": "rows.csv", **options}), tmp_path)


def kinds(split):
    return {text.split()[0] for text in split.texts.to_pylist()}


def test_their_held_out_rows_stand_apart_and_their_training_rows_are_left_out(load):
    [data] = load(unknown=["other", "a:x"], tree_separator=":")
    assert (data.classes, data.coarse_classes, data.coarse_of) == (("a:y", "b:z"), ("a", "b"), (0, 1))
    for split in (data.train, data.validation, data.test):
        assert [data.classes[label] for label in split.labels] == [
            t.split()[0] for t in split.texts.to_pylist()
        ]
    assert kinds(data.unknown_validation) == kinds(data.unknown_test) == {"Other", "a:x"}
    assert "6 validation and 6 test rows" in data.notes[-1] and "28 training rows" in data.notes[-1]
    assert data.fingerprint != load(tree_separator=":")[0].fingerprint


def test_folds_test_on_each_unknown_row_once(load):
    tested = [text for fold in load(unknown="Other", folds=4) for text in fold.unknown_test.texts.to_pylist()]
    assert len(tested) == len(set(tested)) == 20


def test_they_outlast_keep_and_may_be_coarse_classes(load):
    [kept] = load(keep=["a:x", "a:y"], unknown="Other")
    assert kept.classes == ("a:x", "a:y") and kinds(kept.unknown_test) == {"Other"}
    [coarse] = load(tree_separator=":", level="coarse", unknown="a")
    assert kinds(coarse.unknown_test) == {"a:x", "a:y"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"unknown": "Othr"}, "`unknown` names the label 'Othr', which no row has"),
        ({"unknown": "Other", "drop": "other"}, "both name 'other'"),
        ({"unknown": ["Other", "a:x", "a:y"]}, "fewer than two classes"),
    ],
)
def test_a_mistake_is_named(load, options, reason):
    with pytest.raises(DataError, match=reason):
        load(**options)
