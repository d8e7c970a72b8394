import tracemalloc

import pytest

from data_prep import DataError, arrays
from tests.data_prep.tables import HEADER, as_arrow, as_csv, as_json_lines, as_workbook, read_texts

TEXTS = ["Well, that was fine", "", 'He said "no", twice', "Well, it was not", "Last one, then"]


def read(path, *columns, **options):
    return [text for batch in read_texts(path, *columns, **options) for text in batch]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(TEXTS) + "\n"),
        ("column.csv", as_csv([["text"], *([text] for text in TEXTS)])),
        ("typed.csv", "Text\n" + "\n".join(TEXTS)),
        ("bare.csv", as_csv([text] for text in TEXTS)),
        ("labelled.csv", as_csv([HEADER, *((text, "") for text in TEXTS)])),
        ("headless.csv", as_csv(zip(TEXTS, ["", "a", "a", "b", "b"], strict=True))),
        ("ids.csv", as_csv([("id", "veta"), *enumerate(TEXTS)])),
        ("indexed.csv", as_csv([("", "text"), *enumerate(TEXTS)])),
        ("rows.jsonl", as_json_lines({"id": n, "text": text or None} for n, text in enumerate(TEXTS))),
        ("rows.parquet", as_arrow([(text or None, "a") for text in TEXTS])),
        ("rows.xlsx", as_workbook(rows=[["text"], *([text] for text in TEXTS)])),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_every_row_comes_in_order_empty_ones_too(write, name, content):
    assert read(write(content, name)) == TEXTS


def test_columns_and_reading_options_can_be_named(write):
    path = write("a:b\nkočka:pes\n".encode("cp1250"))
    assert read(path, ["b", "a"], separator=":", encoding="cp1250") == ["pes kočka"]
    with pytest.raises(DataError, match="Did you mean 'encoding'"):
        read(path, encodng="cp1250")


def test_a_batch_of_records_without_the_text_is_still_rows(write, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 1)
    assert read(write('{"text": "a"}\n{"id": 1}\n{"text": "b"}\n')) == ["a", "", "b"]


def test_memory_stays_flat_as_the_file_grows(write, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 200)
    peaks = []
    for rows in (4000, 16_000):
        path = write("text,label\n" + f"{'word ' * 200},a\n" * rows)
        tracemalloc.start()
        assert sum(map(len, read_texts(path))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
