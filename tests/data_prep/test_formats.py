import bz2
import csv
import gzip
import json
import lzma
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep import DataError, limits
from data_prep.formats import workbook
from tests.data_prep.tables import (
    HEADER,
    ROWS,
    as_arrow,
    as_csv,
    as_json_lines,
    as_records,
    as_workbook,
    read,
)

WRITERS = {
    **{
        f"separated by {mark!r}": lambda rows, mark=mark: as_csv([HEADER, *rows], delimiter=mark)
        for mark in ",;\t|"
    },
    "all quoted": lambda rows: as_csv([HEADER, *rows], quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "label first": lambda rows: as_csv([row[::-1] for row in [HEADER, *rows]]),
    **{
        name: lambda rows, name=name: as_csv([HEADER, *rows]).encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-32")
    },
    "json lines": lambda rows: as_json_lines(as_records(rows)),
    "json": lambda rows: json.dumps(as_records(rows), indent=1),
    "json under a key": lambda rows: json.dumps({"version": 1, "rows": as_records(rows)}),
    "json of lists": lambda rows: json.dumps([HEADER, *rows]),
    "json of columns": lambda rows: json.dumps(dict(zip(HEADER, zip(*rows, strict=True), strict=True))),
    "json by pandas": lambda rows: json.dumps(
        {name: dict(enumerate(row[n] for row in rows)) for n, name in enumerate(HEADER)}
    ),
    "json split by pandas": lambda rows: json.dumps({"columns": HEADER, "index": [], "data": rows}),
    "json nested": lambda rows: as_json_lines(
        {"doc": {"text": text}, "label": [label]} for text, label in rows
    ),
    "parquet": as_arrow,
    "arrow file": lambda rows: as_arrow(rows, pa.ipc.new_file),
    "arrow stream": lambda rows: as_arrow(rows, pa.ipc.new_stream),
    "xlsx": lambda rows: as_workbook(rows=[HEADER, *rows]),
}
PACKERS = [bytes, gzip.compress, bz2.compress, lzma.compress]
CLEAN = as_csv([HEADER, *ROWS], lineterminator="\n")
BODY = as_csv(ROWS)
AS_SAVED = {
    **{page: CLEAN.encode(page) for page in ("cp1250", "iso8859-2", "cp852", "utf-16-le", "utf-16-be")},
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n , \n", 3) + ",\n\n",
    "title": "Reviews, as exported in May\n\n" + CLEAN,
    "title that is a column's name": "Sentiment\n" + as_csv([HEADER, *ROWS], delimiter=";"),
    "title over unknown names": "Recenzie;\n" + as_csv([("Veta", "Dojem"), *ROWS], delimiter=";"),
    "sep line": "sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";"),
    "no header": BODY,
    "no header, label first": as_csv([row[::-1] for row in ROWS], delimiter="\t"),
    "header in another case": " TEXT , Label \n" + BODY,
    "padded": "text , label\n" + "".join(f' "{t.replace(chr(34), 2 * chr(34))}" , {y} \n' for t, y in ROWS),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": as_csv([("", *HEADER), *((n, *row) for n, row in enumerate(ROWS))]),
    "two files joined": as_csv([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
    "backslashes": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "tabs without quoting": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "fasttext": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}

texts = (
    st.text(st.sampled_from("abcžľ中😀 ,;|\t\n\"'\\{}[]#=-1."), min_size=1, max_size=30)
    .map(str.strip)
    .filter(bool)
)
labels = st.sampled_from(["1.10", "1.1", "NA", "None", "no", "007", "true", "a b", "čaj", 'say "x"', "x, y"])


@settings(max_examples=300)
@given(
    rows=st.lists(st.tuples(texts, labels), min_size=2, max_size=12),
    form=st.sampled_from(sorted(WRITERS)),
    pack=st.sampled_from(PACKERS),
)
def test_any_table_written_in_any_way_reads_back_the_same(tmp_path_factory, rows, form, pack):
    content = WRITERS[form](rows)
    path = tmp_path_factory.getbasetemp() / "table.dat"
    path.write_bytes(pack(content.encode() if isinstance(content, str) else content))
    assert read(path) == rows


@pytest.mark.parametrize("form", [*WRITERS, *AS_SAVED])
def test_every_form_has_the_rows_and_fingerprint_of_the_clean_file(write, summarise, form):
    content = AS_SAVED[form] if form in AS_SAVED else WRITERS[form](ROWS)
    assert read(write(content, "misnamed.txt")) == ROWS
    assert summarise(content).fingerprint == summarise(CLEAN).fingerprint


def test_fingerprint_ignores_order_and_case_but_no_edit(summarise):
    clean = summarise(CLEAN).fingerprint
    assert summarise([HEADER, *((text, label.upper()) for text, label in ROWS[::-1])]).fingerprint == clean
    assert summarise(CLEAN.replace("hudba", "hudby")).fingerprint != clean
    assert summarise(CLEAN.replace("výkony,kladný", "výkony,NA")).fingerprint != clean


@pytest.mark.parametrize(
    "text", ['"Great" film', '"Never closed', 'Never opened"', 'A 5" screen', '"One" and "two"', '"']
)
@pytest.mark.parametrize("mark", ",\t")
def test_stray_quotes_stay_text_and_swallow_no_row(write, text, mark):
    content = (
        as_csv([HEADER, *ROWS[:2]], delimiter=mark) + f"{text}{mark}NA\n" + as_csv(ROWS[2:], delimiter=mark)
    )
    assert read(write(content)) == [*ROWS[:2], (text, "NA"), *ROWS[2:]]


def test_two_stray_quotes_that_pair_up_are_a_question(write):
    path = write('text,label\none,a\ntwo,b\n"opens,a\nthree,b\ncloses",a\nfour,a\nfive,b\n')
    with pytest.raises(DataError, match=r"lines 4 to 6 .* `quoting`"):
        read(path)
    assert len(read(path, quoting=False)) == 7
    assert len(read(path, quoting=True)) == 5


def test_line_breaks_in_quotes_survive_as_plain_line_feeds(write):
    assert read(write('text,label\r\n"Hi, you\r\n\r\nbye",a\r\nx,b\r\n'))[0] == ("Hi, you\n\nbye", "a")


def test_padding_after_quotes_does_not_cut_a_text_at_its_line_break(write):
    assert read(write('text , label\n"one\n""two""" , a\nx , b\n')) == [('one\n"two"', "a"), ("x", "b")]


def test_ids_do_not_stand_in_for_a_missing_text_column(write):
    with pytest.raises(DataError, match=r"no column .* looks like the text"):
        read(write([("id", "label"), *((n, "ab"[n % 2]) for n in range(8))]))


def test_too_many_columns_are_refused_before_the_header_is_judged(write):
    with pytest.raises(DataError, match="more than the limit of 10,000 columns"):
        read(write([[f"c{n}" for n in range(20_000)]] * 3))


def test_a_label_that_only_opens_like_a_list_stays_as_typed(write):
    rows = [("some text", "[" + "1" * 60 + "z]"), *ROWS]
    assert read(write([HEADER, *rows])) == rows


def test_an_unquoted_separator_names_its_line_and_the_option(write):
    path = write("text,label\nfine,a\nwell, well, well,b\nalso fine,a\n")
    with pytest.raises(DataError, match=r"line 3 has 4 cells .* `surplus`"):
        read(path)
    assert read(path, surplus="text")[1] == ("well, well, well", "b")


def test_a_label_that_is_a_usual_column_name_makes_no_header(write):
    rows = [
        ("Why so", "question"),
        ("Nice work there", "comment"),
        ("How so", "question"),
        ("Good", "comment"),
    ]
    assert read(write(rows)) == rows


def test_a_first_row_that_could_be_either_is_a_question(write):
    path = write("apple,fruit\nleek,plant\nkale,plant\ncod,fish\neel,fish\n")
    with pytest.raises(DataError, match="`header`"):
        read(path)
    assert len(read(path, header=False, text="1")) == 5
    assert len(read(path, header=True, text="1")) == 4


@pytest.mark.parametrize("label", ["n/a", "#DIV/0!", "about 1"])
def test_a_sentence_whose_label_is_no_number_is_not_taken_for_a_header(write, label):
    rows = [(text, str(n % 2) if n else label) for n, (text, _) in enumerate(ROWS)]
    with pytest.raises(DataError, match="may be a header or data"):
        read(write(rows))
    assert read(write(rows), header=False) == rows


def test_dates_and_numbers_are_not_taken_for_the_text(write):
    rows = [(text, n % 2, f"{n + 1} Jan 2024") for n, (text, _) in enumerate(ROWS)]
    assert read(write([("Veta", "Body", "Dátum"), *rows])) == [(text, str(label)) for text, label, _ in rows]


def test_a_row_of_group_names_above_the_header_is_no_data(summarise):
    rows = [("Group", "Scores"), ("Veta", "Známka"), *((text, n % 2) for n, (text, _) in enumerate(ROWS))]
    assert summarise(rows).classes == {"0": 4, "1": 4}


def test_skipped_lines_are_reported(summarise):
    notes = " ".join(summarise("My title\n" + CLEAN + "-----,-----\nno label here\n,NA\n").notes)
    for expected in (
        "My title",
        "Ruled lines",
        "no label, left out: 1 (first at row 9",
        "empty text, left out: 1",
    ):
        assert expected in notes


def test_numbers_in_json_stay_as_typed(write):
    path = write('{"text": "a", "label": 1.10}\n{"Text": "b", "label": 1.1}\n{"text": "c", "label": true}\n')
    assert read(path) == [("a", "1.10"), ("b", "1.1"), ("c", "true")]


def test_json_with_two_lists_of_rows_needs_records(write):
    path = write(json.dumps({"old": as_records(ROWS[:2]), "new": as_records(ROWS)}))
    with pytest.raises(DataError, match="`records`"):
        read(path)
    assert read(path, records="new") == ROWS


def test_typed_columns_become_text_and_vectors_are_passed_over(write):
    table = pa.table(
        {"vector": [[0.5], [1.5], [2.5]], "text": ["a", "b", "c"], "label": [1.0, float("nan"), 2.5]}
    )
    assert read(write(as_arrow(table))) == [("a", "1"), ("c", "2.5")]


@pytest.mark.parametrize("large_from", [0, workbook.LARGE_BYTES])
def test_cells_of_small_and_large_workbooks_read_as_shown(write, monkeypatch, large_from):
    monkeypatch.setattr(workbook, "LARGE_BYTES", large_from)
    rows = [(), (None, "Title"), (None, *HEADER), (None, "a\nb", 1.1), (), (None, "c", 2), (None, "d", True)]
    assert read(write(as_workbook(empty=[], rows=rows))) == [("a\nb", "1.1"), ("c", "2"), ("d", "true")]
    assert read(write(as_workbook("0.00", rows=rows)))[:2] == [("a\nb", "1.10"), ("c", "2.00")]


def test_the_sheet_is_found_or_asked_for(write):
    assert read(write(as_workbook(notes=[("Read me first",)], rows=[HEADER, *ROWS]))) == ROWS
    path = write(as_workbook(may=[HEADER, *ROWS], june=[HEADER, *ROWS[:2]]))
    with pytest.raises(DataError, match="`sheet`"):
        read(path)
    assert read(path, sheet="June") == ROWS[:2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        ("text,label\n", "no rows"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged"),
        (as_arrow(ROWS)[:-20], "damaged"),
        (as_workbook(rows=ROWS)[:-20], "damaged"),
        (bytes(range(256)) * 8, "not text"),
        ('{"text": "a", "label": "b"}\n{"text": oops}\n', "JSON at line 2"),
        ('```json\n{"text": "a", "label": "b"}\n```\n', "line 1.*'```json' is a comment or a code fence"),
        ('[{"text": "a", "label": "b"},\n]', "line 2.*a comma stands before the closing ]"),
        ('{"text": "\\ud83d", "label": "b"}\n', "half of a character"),
        ("[" * 100_000, "limit of 32 levels"),
        ('{"a":' * 40 + "1" + "}" * 40, "limit of 32 levels"),
    ],
    ids=range(12),
)
def test_a_broken_file_gets_its_cause(write, content, cause):
    with pytest.raises(DataError, match=cause):
        read(write(content))


@pytest.mark.parametrize("form", ["separated by ','", "json lines", "parquet", "xlsx"])
def test_a_cell_over_the_limit_is_refused(write, monkeypatch, form):
    monkeypatch.setattr(limits, "CELL_CHARACTERS", 1000)
    assert len(read(write(WRITERS[form]([("ž" * 990, "a"), *ROWS])))) == 9
    with pytest.raises(DataError, match="limit of 1,000 characters"):
        read(write(WRITERS[form]([("ž" * 1001, "a"), *ROWS])))


@pytest.mark.parametrize(
    ("limit", "value"), [("FILE_BYTES", 5000), ("ROWS", 100), ("COLUMNS", 1), ("CLASSES", 2)]
)
def test_limits_hold_for_what_a_small_file_unpacks_to(write, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match="more than the limit"):
        read(write(gzip.compress((CLEAN + BODY * 50).encode())))


def test_an_empty_list_among_lists_of_cells_is_an_empty_row(write):
    assert read(write(json.dumps([HEADER, *ROWS[:2], [], *ROWS[2:]]))) == ROWS


def test_pandas_columns_of_two_levels_are_named_by_both(write):
    document = {"columns": [["doc", "text"], ["doc", "label"]], "data": ROWS}
    assert read(write(json.dumps(document)), text="doc text", label="doc label") == ROWS


def test_a_header_that_is_promised_and_empty_gets_a_message(write):
    with pytest.raises(DataError, match="holds no rows"):
        read(write('""\n""\n'), header=True)


@pytest.mark.parametrize("header", ["text|label|\n", ""])
def test_a_separator_that_ends_every_line_hides_no_surplus_cell(write, header):
    path = write(header + "".join(f"{text}|{label}|\n" for text, label in [*ROWS, ("one|two", "NA")]))
    with pytest.raises(DataError, match="`surplus`"):
        read(path)
    assert read(path, surplus="text" if header else "1") == [*ROWS, ("one|two", "NA")]


def test_a_stray_final_separator_is_no_surplus(write):
    path = write("text,label\nfine,a,\nwell, well,b,\nalso fine,a\n")
    assert read(path, surplus="text") == [("fine", "a"), ("well, well", "b"), ("also fine", "a")]
