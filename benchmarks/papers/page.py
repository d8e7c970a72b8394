"""Fills the tables of docs/results.md from the kept results.

A comment such as `<!-- table {study: decide-inits, rows: [init], columns: [dataset]} -->` asks for a table,
which runs up to the next blank line. Its keys are the fields of `Request`.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from benchmarks.papers.runs import KEPT

PAGE = KEPT.with_suffix(".md")

Row = Mapping[str, str]
_REQUEST = re.compile(r"^(<!-- table (\{.*\}) -->\n)(?:\|.*\n)*", re.MULTILINE)
_MARKS = {"better": " ▲", "worse": " ▼", "equivalent": " ≈"}


@dataclass(frozen=True)
class Request:
    study: str | Sequence[str]
    """Several have the further axis `study`."""
    rows: Sequence[str] = ()
    """With none, the kept rows are shown as they stand, in the fields that `columns` names."""
    columns: Sequence[str] = ()
    where: Mapping[str, object] = field(default_factory=dict)
    show: Sequence[str] = ("mean",)
    """Keys of `_SHOWN`. Each gets a column for every value of `columns`."""


def read(studies: str | Sequence[str]) -> Iterator[Row]:
    for study in [studies] if isinstance(studies, str) else studies:
        with (KEPT / f"{study}.csv").open(encoding="utf-8", newline="") as file:
            yield from (row | {"study": study} for row in csv.DictReader(file))


def _mean(row: Row) -> str:
    return f"{float(row['mean']):.3f} ±{(float(row['ci_high']) - float(row['ci_low'])) / 2:.3f}"


def _score(row: Row) -> str:
    return _mean(row) + _MARKS.get(row["verdict"], "")


def _difference(row: Row) -> str:
    """The baseline has its score instead."""
    if not row["diff"]:
        return _mean(row)
    ends = ", ".join(f"{float(row[end]):.3f}" for end in ("diff_low", "diff_high"))
    return f"{float(row['diff']):+z.3f} [{ends}]{_MARKS.get(row['verdict'], '')}"


_SHOWN = {
    "mean": _score,
    "difference": _difference,
    "published": lambda row: row["published"] or "–",
}


def _markdown(lines: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def table(request: Request) -> str:
    if not request.rows:
        kept = ([row[name] for name in request.columns] for row in read(request.study))
        return _markdown([request.columns, ["---"] * len(request.columns), *kept])
    wanted = {
        axis: [str(v) for v in (own if isinstance(own, list) else [own])]
        for axis, own in request.where.items()
    }
    cells: dict[tuple[str, ...], dict[tuple[str, ...], Row]] = {}
    for row in read(request.study):
        if all(row[axis] in values for axis, values in wanted.items()):
            across = cells.setdefault(tuple(row[axis] for axis in request.rows), {})
            place = tuple(row[axis] for axis in request.columns)
            if across.setdefault(place, row) is not row:
                raise ValueError(f"{request} puts two results in one place")
    places = list(dict.fromkeys(place for across in cells.values() for place in across))
    columns = [(place, name) for place in places for name in request.show]
    lines = [[*request.rows, *(_title(request, place, name) for place, name in columns)]]
    lines.append(["---"] * len(request.rows) + ["---:"] * len(columns))
    for names, across in cells.items():
        entries = [_SHOWN[name](across[at]) if at in across else "–" for at, name in columns]
        lines.append([*(name or "–" for name in names), *entries])
    return _markdown(lines)


def _title(request: Request, place: Sequence[str], name: str) -> str:
    if name != request.show[0]:
        return name
    pairs = zip(request.columns, place, strict=True)
    return ", ".join(
        f"{value} {axis.rpartition('_')[2]}" if value.isdigit() else value for axis, value in pairs
    )


def filled(text: str) -> str:
    return _REQUEST.sub(lambda found: found[1] + table(Request(**yaml.safe_load(found[2]))), text)
