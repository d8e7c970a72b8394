"""Rows for tests, and the ways to save them."""

import csv
import io
import json
from itertools import compress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep import DataSpec, corpus
from data_prep.new_files import read_new_texts
from data_prep.notes import Notes
from data_prep.reading import Reading

HEADER = ("text", "label")
ROWS = [
    ("Veľmi dobrý film, určite ho odporúčam všetkým", "kladný"),
    ("Příliš dlouhé a nudné; škoda času i peněz", "záporný"),
    ('Herec povedal "nikdy viac" a ja súhlasím', "záporný"),
    ("Ťažko povedať, čo si o tom mám myslieť", "NA"),
    ("Krásna hudba a skvelé herecké výkony", "kladný"),
    ("Ani dobré ani zlé, také obyčajné", "NA"),
    ("Najlepšia komédia tohto roka bez debaty", "kladný"),
    ("Scenár je slabý a koniec nedáva zmysel", "záporný"),
]


def numbered(kind="text", /, **counts):
    return [HEADER] + [
        (f"{kind} number {n} about {label}", label) for label, count in counts.items() for n in range(count)
    ]


def read(path, **options):
    """A file's pairs of text and label, in order."""
    found = corpus.read(DataSpec(file=path, **options), path.parent, Notes())
    return list(zip(found.texts.to_pylist(), (found.tree.classes[n] for n in found.labels), strict=True))


def read_sets(path, **options):
    """Each text's labels, under `several_labels: multi`."""
    found = corpus.read(DataSpec(file=path, several_labels="multi", **options), path.parent, Notes())
    sets = (set(compress(found.tree.classes, marks)) for marks in found.labels)
    return dict(zip(found.texts.to_pylist(), sets, strict=True))


def read_texts(path, text=None, **options):
    return (rows.texts for rows in read_new_texts(path, Reading(), Notes(), text=text, **options))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def as_json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_arrow(rows, open_writer=pq.ParquetWriter):
    table, sink = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(as_records(rows)), io.BytesIO()
    with open_writer(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def as_workbook(number_format="General", **sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            cell.number_format = number_format
            if isinstance(cell.value, str):
                cell.data_type = "s"
    book.save(sink)
    return sink.getvalue()
