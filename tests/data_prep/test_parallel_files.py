import pytest
from pydantic import ValidationError

import data_prep
from data_prep import DataError, DataSpec
from tests.data_prep.tables import read, read_sets

ROWS = [(f'"Quotes,commas;and more stay in text {n}', "ab"[n % 2]) for n in range(40)]
TEXTS, LABELS = ("".join(f"{row[side]}\n" for row in ROWS) for side in range(2))


@pytest.mark.parametrize(
    ("texts", "labels"),
    [("{}_text.txt", "{}_labels.txt"), ("x_{}", "y_{}"), ("{}.vety", "{}.dojem"), ("{}/seq.in", "{}/out")],
)
def test_each_split_pairs_its_two_files_whatever_their_names(write, tmp_path, texts, labels):
    for split in ("train", "val", "test"):
        write(TEXTS.replace("text", split), "set/" + texts.format(split))
        write(LABELS.strip().replace("\n", "\r\n").encode("utf-16"), "set/" + labels.format(split))
    assert sorted(read(tmp_path / "set")) == sorted(
        (text.replace("text", split), label) for split in ("train", "val", "test") for text, label in ROWS
    )
    assert data_prep.summarise(DataSpec(path=tmp_path / "set")).splits["test"] == {"a": 20, "b": 20}


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (("x.txt", "Text\n" + TEXTS), ("y.txt", "Label\n" + LABELS + "\n")),
        (("x.csv", [["text"], *([text] for text, _ in ROWS)]), ("y.csv", "label\n" + LABELS)),
        (
            ("x.csv", [("", "text"), *((n, text) for n, (text, _) in enumerate(ROWS))]),
            ("y.csv", [("", "label"), *((n, label) for n, (_, label) in enumerate(ROWS))]),
        ),
        (
            ("x.csv", [("id", "text"), *((f"t-{n}", text) for n, (text, _) in enumerate(ROWS))]),
            ("y.csv", [("id", "label"), *((f"t-{n}", label) for n, (_, label) in enumerate(ROWS))]),
        ),
    ],
)
def test_headers_and_an_index_are_no_rows(write, tmp_path, texts, labels):
    for name, content in (texts, labels):
        write(content, f"set/{name}")
    assert read(tmp_path / "set") == ROWS


def test_tables_in_different_orders_are_refused(write):
    texts = write([("id", "text"), *((n, text) for n, (text, _) in enumerate(ROWS))], "x.csv")
    labels = write([("id", "label"), *((40 - n, label) for n, (_, label) in enumerate(ROWS))], "y.csv")
    with pytest.raises(DataError, match=r"in the order of x\.csv"):
        read(texts, label_file=labels)


def test_a_lost_line_is_refused_and_makes_no_two_classes(write, tmp_path):
    write(TEXTS, "set/one.txt")
    write(LABELS[2:], "set/two.txt")
    with pytest.raises(DataError, match=r"40 texts but two\.txt has 39 labels"):
        read(tmp_path / "set")


def test_among_three_files_the_two_are_named(write, tmp_path):
    texts, labels = write(TEXTS, "set/seq.in"), write(LABELS, "set/label")
    write(TEXTS.upper(), "set/seq.out")
    with pytest.raises(DataError, match="`label_file`"):
        read(tmp_path / "set")
    assert read(texts, label_file=labels) == ROWS
    others = write(TEXTS.replace("text", "test"), "others")
    spec = DataSpec(train=texts, label_file=labels, test=others, test_label_file=labels)
    assert data_prep.summarise(spec).splits["test"] == {"a": 20, "b": 20}
    assert set(spec.local_paths()) == {"train", "label_file", "test", "test_label_file"}


def test_class_files_of_one_length_stay_classes(write, tmp_path):
    write("hi\nhello\n" * 10, "set/greeting.txt")
    write("bye\nsee you\n" * 10, "set/parting.txt")
    assert {label for _, label in read(tmp_path / "set")} == {"greeting", "parting"}


def test_a_label_file_needs_its_texts():
    with pytest.raises(ValidationError, match="name that file as `test`"):
        DataSpec(train="a", test_label_file="b")


def test_a_label_file_may_have_a_column_for_each_label_and_rows_that_are_not_scored(write, tmp_path):
    write(
        [("id", "text", "a", "b"), *((n, f"text {n}", n % 2, n // 2 % 2) for n in range(40))], "set/train.csv"
    )
    texts = write([("id", "text"), *((f"t{n}", f"held out {n}") for n in range(4))], "set/test.csv")
    marks = [("id", "a", "b"), ("t0", 1, 1), ("t1", -1, -1), ("t2", 0, 1), ("t3", 0, 0)]
    labels = write(marks, "set/test_labels.csv")
    summary = data_prep.summarise(DataSpec(path=tmp_path / "set", several_labels="multi"))
    assert (summary.sizes["test"], summary.splits["test"]) == (3, {"a": 1, "b": 2})
    assert list(read_sets(texts, label_file=labels).values()) == [{"a", "b"}, {"b"}, set()]
    with pytest.raises(DataError, match=r"in the order of test\.csv"):
        read_sets(texts, label_file=write([marks[0], *marks[:0:-1]], "reversed.csv"))
