"""Time and peak memory of loading a file and making its splits, by format and size.

    python -m benchmarks.loading [--rows 100000 1000000] [--formats csv parquet]

Each load runs in a fresh process, and its figures include Python's start and the imports.
"""

import argparse
import csv
import gzip
import json
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from io import TextIOWrapper
from multiprocessing import get_context
from pathlib import Path

from benchmarks.processes import usage_of

Rows = Iterator[tuple[str, str]]

LOAD = """
import sys, data_prep
[data] = data_prep.load(data_prep.DataSpec(file=sys.argv[1]))
assert len(data.train) + len(data.validation) + len(data.test) == int(sys.argv[2])
"""


def make_rows(count: int) -> Rows:
    """Texts of 5 to 35 words in 50 classes. Some have commas, quotes or accents, and 1 in 50 is a repeat."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnoprstuvyzáč", k=2 + n % 7)) for n in range(20_000)]
    words += [word + "," for word in words[:1000]] + [f'"{word}"' for word in words[:100]]
    text = ""
    for number in range(count):
        if number % 50 != 49:
            text = " ".join(generator.choices(words, k=generator.randint(5, 35)))
        yield text, f"class_{generator.randrange(50)}"


def write_separated(path: Path, rows: Rows, separator: str = ",", encoding: str = "utf-8") -> None:
    with (
        gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as stream,
        TextIOWrapper(stream, encoding, newline="") as file,
    ):
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["text", "label"])
        writer.writerows(rows)


def write_json_lines(path: Path, rows: Rows) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)


def write_json(path: Path, rows: Rows) -> None:
    path.write_text(json.dumps([{"text": text, "label": label} for text, label in rows]))


def write_parquet(path: Path, rows: Rows) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(list(zip(*rows, strict=True)), names=["text", "label"]), path)


def write_workbook(path: Path, rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["text", "label"])
    for row in rows:
        sheet.append(row)
    book.save(path)


WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    "csv": write_separated,
    "csv.gz": write_separated,
    "cp1250.csv": partial(write_separated, separator=";", encoding="cp1250"),
    "jsonl": write_json_lines,
    "json": write_json,
    "parquet": write_parquet,
    "xlsx": write_workbook,
}


def write(form: str, path: Path, count: int) -> None:
    WRITERS[form](path, make_rows(count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()
    print("| format | rows | file (MB) | time (s) | CPU (s) | peak memory (MB) |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for form in options.formats:
        for count in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"rows.{form}"
                # A child starts from its parent's peak memory, so this process must stay small.
                with get_context("spawn").Pool(1) as pool:
                    pool.apply(write, (form, path, count))
                seconds, cpu, memory = usage_of(LOAD, path, count)
                size = path.stat().st_size / 1e6
            print(
                f"| {form} | {count:,} | {size:.0f} | {seconds:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
