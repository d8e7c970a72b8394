"""Rows with several labels, pairs, and further test sets."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import data_prep
from data_prep import DataError, DataSpec, corpus
from data_prep.notes import Notes
from data_prep.spec import checked

LABELLED = {
    "first one": {"red", "blue"},
    "second one": {"red"},
    "third one": set(),
    "fourth one": {"blue", "tall"},
}


def read(folder, content, name="rows.csv", **options):
    (folder / name).write_text(content)
    notes = Notes()
    return corpus.read(checked({"file": name, **options}), folder, notes), " ".join(notes)


def label_sets(rows):
    names = np.array(rows.tree.classes)
    return dict(zip(rows.texts.to_pylist(), (set(names[own > 0]) for own in rows.labels), strict=True))


def table(cell):
    return "text,labels\n" + "".join(f'{text},"{cell(sorted(own))}"\n' for text, own in LABELLED.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("rows.csv", table(mark.join)) for mark in (",", ", ", ";", "|")),
        ("rows.csv", table(str)),
        ("rows.csv", table(lambda own: {name: int(name in own) for name in ("red", "blue", "tall")})),
        (
            "rows.jsonl",
            "".join(json.dumps({"text": t, "labels": sorted(own)}) + "\n" for t, own in LABELLED.items()),
        ),
        (
            "rows.csv",
            "id,text,red,blue,tall\n7,first one,1,1,0\n"
            "8,second one,1,0,0\n9,third one,0,0,0\n6,fourth one,0,1,1\n",
        ),
    ],
)
def test_every_way_to_write_several_labels_gives_the_same_rows(tmp_path, name, content):
    rows, notes = read(tmp_path, content, name, several_labels="multi")
    assert label_sets(rows) == LABELLED
    assert "Rows with no label, kept as examples of none: 1" in notes


def test_labels_between_spaces_are_told_from_labels_of_two_words(tmp_path):
    rows, _ = read(
        tmp_path, "text,tags\na b,red blue\nc d,red\ne f,blue\n", several_labels="multi", label="tags"
    )
    assert rows.tree.classes == ("blue", "red")
    rows, _ = read(
        tmp_path, "text,tags\na b,dark red\nc d,red\ne f,light blue\n", several_labels="multi", label="tags"
    )
    assert rows.tree.classes == ("dark red", "light blue", "red")


def test_options_act_on_each_label_and_no_row_is_lost(tmp_path):
    options = {
        "several_labels": "multi",
        "drop": "tall",
        "tree": {"colour": ["red", "blue"]},
        "level": "coarse",
    }
    rows, notes = read(tmp_path, table(",".join) + 'fifth one,"TALL,Odd"\n', **options)
    expected = {text: {"colour"} if own else set() for text, own in LABELLED.items()}
    assert label_sets(rows) == expected | {"fifth one": {"Odd"}}
    assert "which lose that label and stay: 2" in notes


def test_a_task_that_nobody_judged_is_not_an_example_of_none(tmp_path):
    def task(text, *annotations):
        results = [[{"from_name": "tags", "value": {"choices": own}}] * bool(own) for own in annotations]
        return {"data": {"text": text}, "annotations": [{"result": result} for result in results]}

    tasks = [task(text, sorted(own)) for text, own in LABELLED.items()]
    tasks += [task("not seen yet"), task("a tied one", ["red"], ["blue"])]
    rows, notes = read(tmp_path, json.dumps(tasks), "tasks.json", several_labels="multi")
    assert label_sets(rows) == LABELLED
    assert "Rows that nobody has labelled, or not for every label, left out: 2" in notes


def test_a_split_in_which_no_row_has_a_label_is_not_used(tmp_path):
    content = "text,labels,split\na b,red|blue,train\nc d,red,train\ne f,,test\n"
    rows, notes = read(tmp_path, content, several_labels="multi")
    assert (len(rows.labels), "No row of the test split has a label" in notes) == (2, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"label": ["a", "b"]}, "has -1 for the label 'a'"), ({"unknown": "a"}, "needs one label to a row")],
)
def test_what_cannot_be_read_as_several_labels_is_refused(tmp_path, options, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, "text,a,b\none two,1,0\nthree four,-1,1\n", several_labels="multi", **options)


@given(seed=st.integers(0, 999), shots=st.integers(1, 8))
def test_shots_give_each_label_at_least_so_many_rows(seed, shots):
    labels = (np.random.default_rng(seed).random((200, 5)) < [0.5, 0.2, 0.05, 0.01, 0]).astype(np.int64)
    chosen = data_prep.sample_shots(labels, shots, seed)
    assert (labels[chosen].sum(0) >= np.minimum(labels.sum(0), shots)).all()
    assert (labels[chosen].sum(1) == 0).sum() == shots
    assert len(chosen) <= 5 * shots
    assert set(chosen) <= set(data_prep.sample_shots(labels, shots + 1, seed))


@pytest.mark.parametrize("size", [{"per_class": 30}, {"total": 100}])
def test_weights_bring_a_validation_sample_back_to_the_labels_frequencies(size):
    labels = (np.random.default_rng(0).random((3000, 3)) < [0.5, 0.1, 0.02]).astype(np.int64)
    samples = (data_prep.sample_validation(labels, seed=seed, **size) for seed in range(60))
    found = [np.average(labels[rows], 0, weights) for rows, weights in samples]
    np.testing.assert_allclose(np.mean(found, 0), labels.mean(0), rtol=0.06)


@pytest.mark.real
def test_goemotions_keeps_all_its_test_rows_and_labels(real_data):
    [found] = data_prep.load(
        DataSpec(preset="goemotions", path=real_data / "goemotions", several_labels="multi")
    )
    assert [split.labels.shape for split in (found.train, found.test)] == [(43_004, 28), (5_427, 28)]
    assert (found.test.labels.sum(1) > 1).sum() == 837


def test_a_pair_keeps_its_sides_apart(tmp_path):
    content = "id,b,a,label\n1,Dogs bark!, It is 5 o'clock ,yes\n2,,Alone,no\n3,Cats purr,x y z,no\n"
    rows, notes = read(tmp_path, content, pair=["A", "b"], clean=True, max_characters=9)
    assert rows.texts.to_pylist() == ["It is o\x1fDogs bark", "x y z\x1fCats purr"]
    assert "Rows with an empty text, left out: 1" in notes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pair": "a"}, "name two different columns"),
        ({"pair": ["a", "A"]}, "name two different columns"),
        ({"pair": ["a", "c"]}, "`pair` names the column 'c'"),
        ({"pair": ["a", "b"], "text": "a"}, "exclude each other"),
    ],
)
def test_a_pair_needs_two_columns(tmp_path, options, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, "a,b,label\none,two,yes\n", **options)


def with_tests(folder, content, entry="other.csv", name="other", **options):
    rows = "".join(f"text {'a' * n},{n % 3}\n" for n in range(60))
    (folder / "rows.csv").write_text(f"text,label\n{rows}")
    (folder / "other.csv").write_text(content)
    spec = checked({"file": "rows.csv", "names": ["no", "yes", "odd"], "tests": {name: entry}, **options})
    return data_prep.load(spec, folder)


def test_a_further_test_set_is_read_as_the_training_data_was(tmp_path):
    content = "label,text\n1,Some text!\nNO,more text\n2,an odd one\n"
    folds = with_tests(tmp_path, content, unknown="odd", clean=True, folds=2)
    for fold in folds:
        assert fold.tests["other"].texts.to_pylist() == ["Some text", "more text"]
        assert [fold.classes[label] for label in fold.tests["other"].labels] == ["yes", "no"]
        assert fold.unknown_tests["other"].texts.to_pylist() == ["an odd one"]


def test_it_takes_options_of_its_own_and_changes_no_other_rows(tmp_path):
    entry = {"file": "other.csv", "text": "tweet", "label": "mood", "rename": {"up": "yes"}, "drop": ["meh"]}
    texts = "".join(f"tweet {'a' * n};up\n" for n in range(60))
    [found] = with_tests(tmp_path, f"tweet;mood\n{texts}so so;meh\n", entry)
    [plain] = data_prep.load(checked({"file": "rows.csv", "names": ["no", "yes", "odd"]}), tmp_path)
    assert (len(found.tests["other"]), found.fingerprint) == (60, plain.fingerprint)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "tests.other: other.csv has the labels 'up'.*Map them with `rename`"),
        ({"entry": "absent.csv"}, "tests.other: there is no file"),
        ({"entry": {"file": "other.csv", "txt": "a"}}, "unknown key 'txt'"),
        ({"entry": ["a.csv", "b.csv"]}, "needs one file"),
        ({"name": "Test"}, "cannot be called 'Test'"),
    ],
)
def test_a_bad_test_set_is_refused_with_its_cause(tmp_path, options, cause):
    with pytest.raises(DataError, match=cause):
        with_tests(tmp_path, "text,label\nsome text,up\n", **options)


def test_a_test_set_that_lacks_a_label_says_so(tmp_path):
    rows = "".join(f"row b{'a' * n},{n % 2},{n // 2 % 2},{n // 4 % 2}\n" for n in range(40))
    (tmp_path / "rows.csv").write_text(f"text,red,blue,tall\n{rows}")
    spec = checked({"file": "rows.csv", "several_labels": "multi", "tests": {"other": "other.csv"}})
    (tmp_path / "other.csv").write_text("text,red,blue\nsome text,1,0\nmore text,0,1\n")
    with pytest.raises(DataError, match="lacks the label columns 'tall'"):
        data_prep.load(spec, tmp_path)
    (tmp_path / "other.csv").write_text("text,labels\nsome text,red\nmore text,red|blue\n")
    assert "No row has 'tall', so macro F1 counts" in " ".join(data_prep.load(spec, tmp_path)[0].notes)


@pytest.mark.parametrize(
    ("key", "meant"), [("multi", "several_labels: multi"), ("ordinal", "target: ordinal")]
)
def test_a_value_given_as_an_option_points_to_its_option(key, meant):
    with pytest.raises(DataError, match=f"no option '{key}'. Did you mean `{meant}`"):
        checked({"file": "rows.csv", key: True})
