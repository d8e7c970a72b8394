import json

import pytest

import data_prep
from data_prep import DataError, DataSpec
from tests.data_prep.tables import HEADER, as_csv, as_json_lines, read, read_sets

CLASSES = ("billing", "delivery", "login")
ROWS = [(f"the message with number {n}", CLASSES[n % 3]) for n in range(12)]


def marks(label, yes=1, no=0):
    return {name: yes if name == label else no for name in CLASSES}


def in_columns(yes=1, no=0, rows=ROWS):
    return [("id", "text", *CLASSES), *((n, t, *marks(y, yes, no).values()) for n, (t, y) in enumerate(rows))]


FORMS = {
    "columns": in_columns(),
    "columns of floats": in_columns(1.0, 0.0),
    "columns of booleans": in_columns(True, False),
    "ticked columns": in_columns("x", ""),
    "a mapping": as_json_lines({"text": text, "cats": marks(label, 1.0, 0.0)} for text, label in ROWS),
    "a mapping of the marked only": as_json_lines({"text": text, "label": {own: True}} for text, own in ROWS),
    "a mapping of scores": as_json_lines({"text": text, "p": marks(label, 0.4, 0.3)} for text, label in ROWS),
    "spaCy's pairs": json.dumps([(text, {"cats": marks(label)}) for text, label in ROWS]),
    "a mapping in a cell": [HEADER, *((text, marks(label)) for text, label in ROWS)],
    "JSON in a cell": [HEADER, *((text, json.dumps(marks(label, True, False))) for text, label in ROWS)],
}


@pytest.mark.parametrize("form", FORMS)
def test_marks_give_the_rows_of_the_plain_table_and_a_note(write, summarise, form):
    assert read(write(FORMS[form])) == ROWS
    assert any("one-hot" in note for note in summarise(FORMS[form]).notes)


@pytest.mark.parametrize("values", [(1, 0), (1.0, 0.0), (True, False), (0.8, 0.1)])
def test_a_vector_of_marks_is_a_class_id(write, values):
    vectors = [(text, list(marks(label, *values).values())) for text, label in ROWS]
    for content in (as_csv([HEADER, *vectors]), as_json_lines({"text": t, "label": v} for t, v in vectors)):
        assert read(write(content), names=CLASSES) == ROWS


def test_label_names_the_columns_or_their_mapping(write):
    assert read(write(FORMS["columns"]), label=["Billing", "5"]) == [r for r in ROWS if r[1] != "delivery"]
    assert read(write(FORMS["a mapping"]), label="cats") == ROWS
    assert read(write(FORMS["columns"]), label=["login"])[1:3] == [(ROWS[1][0], "0"), (ROWS[2][0], "1")]


def test_scores_over_a_half_are_several_labels_and_the_best_is_first(write):
    path = write([*in_columns(), (12, "two", 0.6, 0, 0.9), (13, "votes", 1, 3, 2), (14, "none", 0, 0, 0)])
    assert read(path, label=CLASSES)[12:] == [("votes", "delivery")]
    assert read(path, label=CLASSES, several_labels="first")[12] == ("two", "login")


def test_flags_that_do_not_exclude_each_other_are_a_question(write):
    rows = [("text", "spam", "read"), *((text, n % 2, n // 2 % 2) for n, (text, _) in enumerate(ROWS))]
    with pytest.raises(DataError, match=r"'spam'.*'read'.*several if they are one-hot"):
        read(write(rows))


def test_a_models_scores_beside_a_label_column_are_not_the_labels(write):
    rows = [(text, label, n / 20, 1 - n / 20) for n, (text, label) in enumerate(ROWS)]
    assert read(write([("text", "gold", "p_a", "p_b"), *rows])) == ROWS


def test_two_label_columns_that_hold_no_marks_are_refused(write):
    path = write([("text", "topic", "mood"), *((text, label, "calm") for text, label in ROWS)])
    with pytest.raises(DataError, match=r"one-hot, but column 'topic' .* holds 'billing'"):
        read(path, label=["topic", "mood"])


def test_each_split_is_read_by_the_columns_of_the_first(write, tmp_path):
    write(in_columns(), "set/train.csv")
    write([row[::-1] for row in in_columns(rows=[("held out", "login")])], "set/dev.csv")
    write([("id", "text"), (1, "unlabelled")], "set/test.csv")
    splits = data_prep.summarise(DataSpec(path=tmp_path / "set")).splits
    assert splits == {"train": dict.fromkeys(CLASSES, 4), "validation": marks("login")}


def test_a_class_may_have_the_name_of_a_label_column(write):
    rows = in_columns()[1:]
    found = read(write([("id", "text", "fact", "emotion", "other"), *rows]))
    assert [label for _, label in found[:3]] == ["fact", "emotion", "other"]
    flags = [("text", "sentiment", "seen", "urgent"), *((t, n % 2, 1 - n % 2, 0) for n, t, *_ in rows)]
    assert [label for _, label in read(write(flags))[:2]] == ["0", "1"]


@pytest.mark.parametrize(("stray", "cause"), [("#DIV/0!", "'billing' .* holds '#DIV/0!'"), (4, "has 4 for")])
def test_a_stray_cell_among_several_labels_marks_is_named(write, stray, cause):
    with pytest.raises(DataError, match=cause):
        read_sets(write([*in_columns(), (12, "one more", stray, 0, 1)]))


def test_a_code_fence_around_the_table_is_no_example(write):
    assert len(read_sets(write(f"```csv\n{as_csv(in_columns())}```\n"))) == len(ROWS)
