"""The exports of labelling tools, shaped as the tools write them, and JSON that is keyed by split."""

import csv
import json

import pytest

import data_prep
from data_prep import DataError
from tests.data_prep.tables import (
    HEADER,
    ROWS,
    as_csv,
    as_json_lines,
    as_records,
    as_workbook,
    numbered,
    read,
    read_texts,
)

CLASSES = sorted({label for _, label in ROWS})
BOTH = "A text with two labels"
CHOSEN = [*((text, [label]) for text, label in ROWS), (BOTH, ["kladný", "záporný"])]


def annotation(labels, question="mood", kind="choices", **fields):
    result = {"value": {kind: labels}, "from_name": question, "to_name": "text", "type": kind}
    return {"completed_by": 1, "result": [result], "was_cancelled": False, "ground_truth": False} | fields


def task(text, *annotations, **data):
    return {
        "id": len(text),
        "annotations": annotations,
        "predictions": [annotation(["guessed"])],
        "file_upload": f"upload-{len(text) % 2}.csv",
        "data": {"text": text, **data},
    }


def flat_tasks(write_result=lambda result: result):
    return [
        {
            "text": text,
            "id": n,
            "mood": labels[0] if len(labels) == 1 else write_result({"choices": labels}),
            "annotator": n % 2,
            "annotation_id": n,
            "created_at": "2025-03-01",
            "updated_at": "2025-03-01",
            "lead_time": 1.5,
        }
        for n, (text, labels) in enumerate(CHOSEN)
    ]


def as_table(records):
    return [list(records[0]), *(list(record.values()) for record in records)]


def prodigy(text, answer="accept", **fields):
    return {"text": text, **fields, "_input_hash": len(text), "_task_hash": -len(text), "answer": answer}


def options(ids):
    return [{"id": own, "text": name} for own, name in zip(ids, CLASSES, strict=True)]


EXPORTS = {
    "Label Studio JSON": json.dumps([task(text, annotation(labels)) for text, labels in CHOSEN]),
    "Label Studio JSON over uploaded labels": json.dumps(
        [task(text, annotation(labels), label_text="old", label="0") for text, labels in CHOSEN]
    ),
    "Label Studio JSON-MIN": json.dumps(flat_tasks(), indent=2),
    "Label Studio CSV": as_csv(as_table(flat_tasks(json.dumps)), quoting=csv.QUOTE_NONNUMERIC),
    "Label Studio TSV of an early version": as_csv(as_table(flat_tasks(repr)), delimiter="\t"),
    "Label Studio CSV saved as xlsx": as_workbook(rows=as_table(flat_tasks(json.dumps))),
    "Prodigy choice": as_json_lines(
        prodigy(text, options=options(CLASSES), accept=labels) for text, labels in CHOSEN
    ),
    "Prodigy choice with numbered options": as_json_lines(
        prodigy(text, options=options(range(3)), accept=list(map(CLASSES.index, labels)))
        for text, labels in CHOSEN
    ),
    "doccano JSONL": as_json_lines(
        {"id": n, "text": text, "label": labels, "Comments": []} for n, (text, labels) in enumerate(CHOSEN)
    ),
    "doccano JSONL with data": as_json_lines(
        {"id": n, "data": text, "label": labels} for n, (text, labels) in enumerate(CHOSEN)
    ),
    "doccano JSONL with annotations": as_json_lines(
        {
            "text": text,
            "annotations": [{"label": label, "user": 1} for label in labels],
            "annotation_approver": None,
        }
        for text, labels in CHOSEN
    ),
    "doccano CSV": as_csv(
        [("id", *HEADER, "Comments"), *((n, text, "#".join(own), "") for n, (text, own) in enumerate(CHOSEN))]
    ),
    "doccano CSV with data": as_csv(
        [("id", "data", "label"), *((n, text, "#".join(own)) for n, (text, own) in enumerate(CHOSEN))]
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_rows_of_the_plain_table(write, export):
    path = write(EXPORTS[export], "export")
    assert read(path) == ROWS
    assert read(path, several_labels="first") == [*ROWS, (BOTH, "kladný")]
    assert next(read_texts(path)) == [text for text, _ in CHOSEN]


def test_label_studio_takes_the_ground_truth_or_else_the_commonest_answer(write, summarise):
    a, b = annotation(["a"]), annotation(["b"])
    content = json.dumps(
        [
            task("outvoted", b, a, a),
            task("overruled", a, a, annotation(["b"], ground_truth=True)),
            task("tied", a, b),
            task("skipped by one", annotation(["a"], was_cancelled=True), b),
            task("only predicted"),
        ]
    )
    assert read(write(content)) == [("outvoted", "a"), ("overruled", "b"), ("skipped by one", "b")]
    assert any("tied" in note and "1 (first at row 3" in note for note in summarise(content).notes)


def test_label_studio_with_two_questions_needs_label(write):
    tasks = [
        task(text, annotation([label]), annotation([[label, "sub"]], "place", "taxonomy"))
        for text, label in ROWS
    ]
    path = write(json.dumps(tasks))
    with pytest.raises(DataError, match=r"'mood'.*'place'.*`label`"):
        read(path)
    assert read(path, label="mood", text="data.text", group="file_upload") == ROWS
    assert read(path, label="place") == [(text, f"{label}/sub") for text, label in ROWS]


def test_label_studio_spans_are_no_classes_but_uploaded_labels_of_fresh_tasks_are(write):
    spans = [task(text, annotation([label], kind="labels"), source=label) for text, label in ROWS]
    with pytest.raises(DataError, match="None of its annotations gives a text a class"):
        read(write(json.dumps(spans)))
    assert read(write(json.dumps([task(text, label=label) for text, label in ROWS]))) == ROWS


def test_a_flat_label_studio_export_keeps_the_columns_that_are_named(write):
    path = write(EXPORTS["Label Studio CSV"])
    assert read(path, group="annotator") == ROWS
    assert read(path, label="4")[:2] == [(ROWS[0][0], "0"), (ROWS[1][0], "1")]


def test_prodigy_trains_on_accepted_answers_only(write, summarise):
    wrong = [prodigy("rejected", "reject", label="NA"), prodigy("ignored", "ignore", label="NA")]
    content = as_json_lines([*wrong, *(prodigy(text, label=label) for text, label in ROWS)])
    assert read(write(content)) == ROWS
    assert any("rejected or ignored" in note and ": 2 " in note for note in summarise(content).notes)
    assert len(next(read_texts(write(content)))) == 2 + len(ROWS)
    assert summarise(content, label="answer").classes == {"accept": 8, "ignore": 1, "reject": 1}


@pytest.mark.parametrize("label", [None, "accept"])
def test_a_rejected_choice_of_prodigy_has_no_label(write, label):
    tasks = [
        prodigy(answer, answer, options=options(CLASSES), accept=["NA"]) for answer in ("reject", "accept")
    ]
    assert read(write(as_json_lines(tasks)), label=label) == [("accept", "NA")]


def test_prodigy_with_one_label_has_its_rejections_as_the_other_class(write):
    tasks = (prodigy(answer, answer, label="SPAM") for answer in ("accept", "reject", "ignore"))
    assert read(write(as_json_lines(tasks))) == [("accept", "SPAM"), ("reject", "not SPAM")]


@pytest.mark.parametrize("comments", [(), ("[]",)])
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["C#", "C", "Java", "", "C##Java", "C#Java"], ["C", "C#", "Java"]),
        (["FOOD#PRICE", "FOOD#TASTE", "DRINK#PRICE"], ["DRINK#PRICE", "FOOD#PRICE", "FOOD#TASTE"]),
    ],
)
def test_a_hash_that_is_part_of_a_label_stays(summarise, comments, labels, classes):
    header = ("id", *HEADER, "Comments")[: 3 + len(comments)]
    rows = [(n, f"text {n}", label, *comments) for n, label in enumerate(labels * 2)]
    assert list(summarise([header, *rows]).classes) == classes


SPLITS = {split: numbered(split, a=n, b=n)[1:] for split, n in {"val": 1, "train": 3, "test": 2}.items()}
SIZES = {"train": {"a": 3, "b": 3}, "validation": {"a": 1, "b": 1}, "test": {"a": 2, "b": 2}}


@pytest.mark.parametrize(
    "shape",
    [
        list,
        lambda rows: [HEADER, *rows],
        as_records,
        lambda rows: dict(zip(HEADER, zip(*rows, strict=True), strict=True)),
        lambda rows: {name: [text for text, label in rows if label == name] for name in "ab"},
        lambda rows: [task(text, annotation([label])) for text, label in rows],
        lambda rows: dict(zip("Xy", zip(*rows, strict=True), strict=True)),
        lambda rows: dict(zip(("sentences", "intents"), zip(*rows, strict=True), strict=True)),
    ],
    ids=[
        "pairs",
        "headed pairs",
        "records",
        "columns",
        "texts by label",
        "Label Studio",
        "x and y",
        "plurals",
    ],
)
def test_json_keyed_by_split_gives_those_splits(summarise, shape):
    document = {"version": "1", **{split: shape(rows) for split, rows in SPLITS.items()}}
    assert summarise(json.dumps(document)).splits == SIZES


def test_further_keys_join_their_split_only_with_labels_of_their_own(summarise):
    summary = summarise(json.dumps(SPLITS | {"oos_test": [("odd", "oos")], "train_noisy": [("nosiy", "a")]}))
    assert summary.classes == {"a": 6, "b": 6, "oos": 1}
    assert summary.splits["test"]["oos"] == 1
    assert "Keys of rows.csv that were not read (see `records`): 'train_noisy'." in summary.notes


def test_classes_that_are_named_like_splits_stay_classes(summarise):
    assert summarise(json.dumps({"train": ["by rail"], "test": ["an exam"]})).classes == {
        "test": 1,
        "train": 1,
    }


@pytest.mark.parametrize("keys", [("{}_data",), ("{}Set",), ("{}_texts", "{}_labels"), ("X_{}", "y_{}")])
def test_keys_that_hold_a_splits_name_give_that_split(summarise, keys):
    document = {
        key.format(split): own
        for split, rows in SPLITS.items()
        for key, own in zip(keys, [rows] if len(keys) == 1 else zip(*rows, strict=True), strict=True)
    }
    assert summarise(json.dumps(document)).splits == SIZES


def test_a_split_of_bare_texts_is_named_as_not_read(summarise):
    notes = summarise(json.dumps(SPLITS | {"test": ["no label"]})).notes
    assert "Keys of rows.csv that were not read (see `records`): 'test'." in notes


@pytest.mark.parametrize(
    "fields",
    [
        lambda label: {"cats": {name: int(name == label) for name in CLASSES}},
        lambda label: {"options": options(CLASSES), "accept": [label], "label_text": "uploaded"},
        lambda label: {"label": label},
    ],
    ids=["cats", "over uploaded labels", "label"],
)
@pytest.mark.parametrize("first_answer", ["accept", None])
def test_no_other_field_of_prodigy_brings_a_rejected_task_back(write, fields, first_answer):
    tasks = [prodigy(text, **fields(label)) for text, label in ROWS] + [
        prodigy("no", "reject", **fields("NA"))
    ]
    tasks[0]["answer"] = first_answer
    found = read(write(as_json_lines(tasks)))
    assert [(text, label.lower()) for text, label in found] == [(text, label.lower()) for text, label in ROWS]


def test_label_studio_says_when_its_label_column_is_one_of_several(summarise):
    tasks = [
        task(text, annotation([label], "topic"), annotation(["ab"[len(text) % 2]])) for text, label in ROWS
    ]
    assert any("but 'mood' could be" in note for note in summarise(json.dumps(tasks)).notes)
    flat = as_table([row | {"label": row["id"] % 2} for row in flat_tasks(json.dumps)])
    assert any("but 'mood' could be" in note for note in summarise(flat).notes)
    assert not any("could be" in note for note in summarise(flat, label="mood").notes)


def test_spans_in_a_flat_label_studio_export_are_no_classes(write):
    spans = [{"start": 0, "end": 3, "labels": ["PER"]}]
    assert (
        read(write(as_table([row | {"label": json.dumps(spans)} for row in flat_tasks(json.dumps)]))) == ROWS
    )
    assert read(write(json.dumps([row | {"label": spans} for row in flat_tasks()]))) == ROWS


def test_tasks_for_label_studio_may_open_with_one_that_is_only_predicted(write):
    first = {"data": {"text": "new"}, "predictions": [annotation(["guessed"])]}
    assert read(write(json.dumps([first, *(task(t, annotation([label])) for t, label in ROWS)]))) == ROWS


@pytest.mark.parametrize(
    "written",
    [tuple, lambda own: "{" + repr(own)[1:-1] + "}"],
    ids=["tuple", "set"],
)
def test_several_labels_as_python_writes_them_make_no_class(write, written):
    path = write(as_csv([HEADER, *((text, written(own)) for text, own in CHOSEN)], delimiter="\t"))
    assert read(path) == ROWS


@pytest.mark.parametrize("name", ["{}set.csv", "{}Data.csv", "my_{}dataset.csv"])
def test_a_splits_name_may_run_into_set_or_data(write, tmp_path, name):
    for split, rows in SPLITS.items():
        write([HEADER, *rows], "all/" + name.format(split))
    assert data_prep.summarise(data_prep.DataSpec(path=tmp_path / "all")).splits == SIZES
