"""Runs shipped studies on local copies of their data, and keeps a row for each cell and metric."""

import csv
from collections.abc import Iterator
from pathlib import Path

import search
from search.comparison.values import show
from search.store.results import Results
from search.study import load_study

KEPT = Path(__file__).parents[2] / "docs" / "results"
STUDIES = (
    "decide-few-shots",
    "decide-methods",
    "decide-terms",
    "decide-inits",
    "decide-epinet",
    "methods-trained-cpu",
    "prompts-cpu",
    "best-goemotions",
    "best-emotion",
    "best-emotion-trained",
    "best-emotion-final",
    "recipe-check",
    "few-labels",
    "contrastive-cpu",
    "in-context-cpu",
    "active-banking77",
    "active-clinc150",
    "active-epinet",
    "decide-uncertainty",
    "active",
    "pairs-cpu",
    "scores-cpu",
    "several-labels-cpu",
)

_FOLDERS = {"emotion": "emotion", "goemotions": "goemotions", "csfd": "csfd/csfd-cs-sk"}
_FIGURES = (
    *("n", "mean", "sd", "ci_low", "ci_high", "val_mean", "published"),
    *("diff", "diff_low", "diff_high", "diff_percent", "p_value", "verdict"),
)


def run(name: str, data: Path, out: Path) -> None:
    result = search.run(name, out, overrides=list(_local_paths(name, data)))
    if result.exit_code:
        raise SystemExit(f"{name} did not end well: {result.stopped or f'{result.failed} trials failed'}")


def _local_paths(name: str, data: Path) -> Iterator[str]:
    raw = load_study(name).raw
    entries = {f"datasets.{key}": entry for key, entry in raw.get("datasets", {}).items()}
    for key, entry in (entries or {"data": raw["data"]}).items():
        if "preset" in entry:
            yield f"{key}.path={data / _FOLDERS[entry['preset']]}"
        for field in ("file", "train", "validation", "test"):
            if field in entry:
                yield f"{key}.{field}={data / Path(entry[field]).relative_to('data')}"


def keep(name: str, out: Path) -> None:
    manifest = Results(out).manifest
    rows = search.table(out, published="paper" in manifest.study).to_arrow().to_pylist()
    with (KEPT / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        columns = [*manifest.axes, "metric", *_FIGURES]
        writer.writerow(columns)
        writer.writerows([_field(row.get(column)) for column in columns] for row in rows)


def _field(value: object) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else show(value)
