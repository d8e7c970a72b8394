"""Columns that are guessed: what is said of them, and which ties are refused."""

import pytest

from data_prep import DataError
from tests.data_prep.tables import read

SPLITS = ["train"] * 8 + ["dev"] * 2 + ["test"] * 2


def table(**columns):
    columns = {"text": lambda n: f"this is text {n}", **columns}
    return [list(columns), *([cell(n) for cell in columns.values()] for n in range(12))]


def ab(n):
    return "ab"[n % 2]


def other(n):
    return f"here is another sentence {n}"


@pytest.mark.parametrize("name", ["text_pair", "Text2", "text_b", "hypothesis"])
def test_a_second_side_beside_the_text_is_a_question_that_names_pair(write, name):
    path = write(table(**{name: other}, label=ab))
    with pytest.raises(DataError, match="set `text` to one, or `pair`"):
        read(path)
    assert read(path, text="text")[0] == ("this is text 0", "a")
    assert read(path, pair=["text", name])[0] == ("this is text 0\x1fhere is another sentence 0", "a")


def test_the_errors_of_a_file_without_its_option_name_it(write):
    with pytest.raises(DataError, match="`pair`"):
        read(write([row[1:] for row in table(premise=other, claim=other, label=ab)]))
    with pytest.raises(DataError, match="`several_labels: multi`"):
        read(write(table(spam=lambda n: n % 2, rude=lambda n: n // 2 % 2)))
    with pytest.raises(DataError, match="`several_labels: multi`"):
        read(write(table(labels=lambda n: ["a", "bc"[n % 2]])))


@pytest.mark.parametrize("names", [("label", "label_text"), ("category", "gold_label"), ("label", "label_2")])
def test_two_label_columns_are_a_question_unless_they_spell_the_same_classes(write, names):
    with pytest.raises(DataError, match="set `label` to one"):
        read(write(table(**{names[0]: ab, names[1]: lambda n: n % 3})))
    assert len(read(write(table(**{names[0]: ab, names[1]: lambda n: n % 2})))) == 12


def test_loading_says_which_columns_it_guessed_and_which_could_be_the_label(load):
    rows = table(title=other, label=ab, category=lambda n: n % 3)
    said = {
        "Text: column 'text'. Label: column 'label'. Others: 'title', 'category'.",
        "Column 'label' is the label, but 'category' could be (see `label`).",
    }
    assert said <= set(load(rows)[0].notes)
    assert said.isdisjoint(load(rows, text="text", label="label")[0].notes)


@pytest.mark.parametrize("name", ["split", "set", "Partition"])
def test_a_column_of_splits_is_followed_whatever_its_name(summarise, name):
    rows = table(mood=ab, **{name: SPLITS.__getitem__})
    summary = summarise(rows)
    assert (summary.label, summary.sizes) == ("mood", {"train": 8, "validation": 2, "test": 2})
    assert any("is not followed" in note for note in summarise(rows, split=[0.5, 0.5]).notes)


def test_two_columns_of_splits_are_a_question(summarise):
    rows = table(label=ab, first=SPLITS.__getitem__, second=lambda n: SPLITS[-n])
    with pytest.raises(DataError, match=r"'first', 'second' .*`split_column`"):
        summarise(rows)
    assert summarise(rows, split_column="second").own_splits


def test_classes_that_are_named_like_splits_are_no_splits(summarise):
    rows = table(id=str, mode=lambda n: ["train", "bus"][n % 2])
    assert summarise(rows).classes == {"bus": 6, "train": 6}
    assert summarise(table(id=str, topic=lambda n: ["dev", "test"][n % 2])).classes == {"dev": 6, "test": 6}


@pytest.mark.parametrize("name", ["label_source", "label_confidence", "predicted_label", "pair", "text2"])
def test_a_column_about_the_label_or_with_no_texts_is_no_tie(write, name):
    cells = [""] * 3 if name == "text2" else ["EUR/USD", "by hand", "high"]
    assert read(write(table(label=ab, **{name: lambda n: cells[n % 3]}))) == read(write(table(label=ab)))


def test_the_labels_own_ids_are_not_offered_as_another_label(summarise):
    def doubts(**columns):
        return [note for note in summarise(table(**columns)).notes if "could be" in note]

    assert not doubts(label=lambda n: n % 2, label_text=ab)
    assert doubts(topic=ab, source=lambda n: n % 3)


def test_a_column_with_no_training_row_gives_no_splits(summarise):
    assert not summarise(table(label=ab, environment=lambda n: ["dev", "test"][n // 6])).own_splits
    assert summarise(table(label=ab, held=lambda n: ["", "", "dev", "test"][n // 3])).own_splits
