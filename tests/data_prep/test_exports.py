"""Files that the labelling tools' own exporters wrote, from model-written and model-labelled rows.

The exporters are those of doccano 1.8.4, label-studio-sdk 2.1.6, and Argilla 1.29.1 and 2.8.0. In Argilla's
files each record has the suggestion `guessed`, and the answer `wrong` is a draft or was discarded.
"""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import data_prep
from data_prep import DataError, DataSpec
from tests.data_prep.tables import as_arrow, as_json_lines, read, read_sets, read_texts

FOLDER = Path(__file__).with_name("exports")
LABELLED = {
    "my parcel is late, again": {"delivery"},
    "I was charged twice": {"billing"},
    "the password fails": {"login"},
    "charged and never delivered": {"billing", "delivery"},
    "locked out, help now": {"login", "urgent"},
    "where is the courier": {"delivery"},
}
UNSEEN = "nobody has seen this"
SINGLE = [(text, *own) for text, own in LABELLED.items() if len(own) == 1]


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
def test_an_export_gives_the_annotators_answers_and_nothing_else(path):
    options = {"separator": "space"} if path.suffix == ".txt" else {}
    assert read(path, **options) == SINGLE
    expected = {text: own for text, own in LABELLED.items() if len(own) == 1 or "single" not in path.name}
    assert next(read_texts(path, **options)) == [*expected, UNSEEN]
    # doccano alone does not say whether anybody has looked at a text.
    assert read_sets(path, **options) == expected | ({UNSEEN: set()} if "doccano" in path.name else {})


def test_argilla_as_datasets_saves_it_keeps_its_lists_of_answers(tmp_path):
    import datasets

    datasets.Dataset(pq.read_table(FOLDER / "argilla2-multi.parquet")).save_to_disk(tmp_path / "saved")
    assert read_sets(tmp_path / "saved") == LABELLED


def records(status):
    found = json.loads((FOLDER / "argilla2-multi.json").read_text())
    return [record | {"status": status(record)} for record in found]


def test_argilla_answers_without_a_status_all_count_where_no_record_is_completed(summarise):
    summary = summarise(json.dumps(records(lambda _: "pending")))
    assert summary.classes["wrong"] == 1
    assert any("no status, which count as submitted" in note for note in summary.notes)


def test_argilla_suggestions_are_no_labels_even_where_nobody_has_answered(write):
    table = pq.read_table(FOLDER / "argilla2-multi.parquet")[-1:]
    with pytest.raises(DataError, match="drafts, discarded or pending"):
        read(write(as_arrow(table)))


def test_two_argilla_questions_need_label(write):
    asked = records(lambda record: record["status"])
    for n, record in enumerate(asked):
        record["responses"] = {
            "area": record["responses"]["topic"],
            "mood": [{"value": ["calm", "angry"][n % 2], "user_id": "a"}],
        }
    path = write(json.dumps(asked * 4))
    with pytest.raises(DataError, match=r"'area'.*'mood'.*`label`"):
        read(path)
    assert read(path, label="area") == SINGLE * 4


def test_an_annotators_id_in_any_list_of_records_is_no_class(write):
    rows = ({"text": text, "label": [{"value": own, "user": "ann"}]} for text, own in SINGLE * 3)
    path = write(as_json_lines([*rows, {"text": UNSEEN, "label": []}]))
    assert read(path) == read(path, label="label.value") == SINGLE * 3
    assert "label.user" in data_prep.summarise(DataSpec(file=path)).columns


@pytest.mark.parametrize("name", ["_server_id", "annotation_agent"])
def test_a_plain_table_that_kept_one_of_argillas_columns_is_no_export(write, name):
    rows = [("text", "label", name), ("late again", "delivery", "1"), ("too dear", "billing", "2")]
    assert read(write(rows)) == [row[:2] for row in rows[1:]]


def test_a_field_with_the_name_of_one_of_argillas_own_is_read_if_it_is_named(write):
    header = ("explanation", "topic.responses", "topic.responses.users")
    path = write([header, ("late again", "['delivery']", "['u']"), ("too dear", "['billing']", "['u']")])
    assert read(path, text="explanation") == [("late again", "delivery"), ("too dear", "billing")]
