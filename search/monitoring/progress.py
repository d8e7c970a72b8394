"""`status`: how far a study has come and what has failed, as data and in words."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage import Folder
from models.metrics.declared import metric_of
from search.planning.cells import title
from search.scheduling.outlook import Timed, best_of, best_scores, score_text, seconds_left, time_left
from search.store.lock import Holder, holder
from search.store.manifest import Manifest
from search.store.results import Results, last_lines
from search.store.schema import log_file
from search.study.spec import SearchSpec
from search.terminal import duration

if TYPE_CHECKING:
    import pandas

    from search.comparison.grid import Page

FAILURES_SHOWN = 10


@dataclass(frozen=True)
class CellStatus:
    title: str
    tuned: int
    tuning_trials: int
    final: int
    final_trials: int
    pruned: int
    failed: int
    verdict: str | None = None
    """Under `decide`: `better`, `worse`, `equivalent`, `unclear`, `given up` or `open`."""
    repeats: int | None = None
    """How many repeats that verdict rests on."""
    best: float | None = None
    """Its best validation score so far. That need not be the winner's."""


@dataclass(frozen=True)
class Failure:
    """The trials that failed with one message."""

    error: str
    trial_ids: Sequence[str]
    cells: Sequence[str]
    traceback: str | None
    printed: Sequence[str] = ()
    """The last lines that the first of them printed."""


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    """`running`, `done`, `stopped`, or `unattended`: its driver died, or this is a copy from mid-run."""
    reason: str
    driver: str | None
    trials: int
    ok: int
    pruned: int
    failed: int
    seconds: float
    """Summed over the trials."""
    cells: Sequence[CellStatus]
    failures: Sequence[Failure]
    metric: str
    """The title of the one that tuning goes by."""
    best: float | None
    """The best of the cells'."""
    seconds_left: float | None
    """An estimate, once a trial of this run has ended. Under `decide`, for the rounds that have begun."""

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each cell, with the fields of `CellStatus`."""
        import pandas

        return (
            pandas.DataFrame(self.cells)
            .rename(columns={"title": "cell"})
            .astype({"repeats": "Int64", "best": float})
        )

    def _repr_html_(self) -> str:
        from search.comparison import formats

        return formats.to_html(_page(self))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        from search.comparison import formats

        formats.pretty(_page(self), printer)


def status(out: str | Path | Folder) -> Status:
    folder = out if isinstance(out, Folder) else Folder(out)
    driver = holder(folder)  # Before the manifest, or a run that ends in between would seem to have died.
    results = Results(folder)
    manifest, trials = results.manifest, results.trials
    metric = manifest.tuned_on or manifest.metrics[0]
    best = best_scores(manifest.slots, _validation_scores(results, metric), metric)
    counts = Counter(zip(*(trials[name].to_pylist() for name in ("cell", "stage", "status")), strict=True))
    tuning_seeds = (manifest.study.get("search") or {}).get("seeds", 1)
    tunings: Counter[int] = Counter()
    for position, cell in enumerate(manifest.cells):
        tuner = position if cell.tuned_by is None else cell.tuned_by
        tunings[tuner] = max(tunings[tuner], manifest.repeats_of(cell))
    verdicts = _verdicts(results) if manifest.decide else {}
    cells = [
        CellStatus(
            title=title(cell.axes),
            tuned=sum(counts[position, "tune", end] for end in ("ok", "pruned", "failed")),
            tuning_trials=(cell.tuning_trials * tuning_seeds + cell.reruns) * tunings[position],
            final=counts[position, "final", "ok"] + counts[position, "final", "failed"],
            final_trials=len(manifest.seeds) * manifest.repeats_of(cell),
            pruned=counts[position, "tune", "pruned"],
            failed=counts[position, "tune", "failed"] + counts[position, "final", "failed"],
            best=best.get(position if cell.tuned_by is None else cell.tuned_by),
            **verdicts.get(position, {}),
        )
        for position, cell in enumerate(manifest.cells)
    ]
    alike: dict[str, list[dict]] = {}
    if any(cell.failed for cell in cells):
        for row in results.select(["error", "traceback"]).filter(pc.field("status") == "failed").to_pylist():
            alike.setdefault(row["error"], []).append(row)
    failures = [
        Failure(
            error,
            [row["trial_id"] for row in rows],
            list(dict.fromkeys(cells[row["cell"]].title for row in rows)),
            rows[0]["traceback"],
            last_lines(folder, rows[0]["trial_id"]),
        )
        for error, rows in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    ends = Counter(trials["status"].to_pylist())
    # One trial may fill several places.
    seconds = dict(zip(trials["trial_id"].to_pylist(), trials["seconds"].to_pylist(), strict=True))
    return Status(
        name=manifest.name,
        state="unattended" if manifest.state == "running" and driver is None else manifest.state,
        reason=manifest.reason,
        driver=None if driver is None else str(driver),
        trials=sum(cell.tuning_trials + cell.final_trials for cell in cells),
        ok=ends["ok"],
        pruned=ends["pruned"],
        failed=ends["failed"],
        seconds=sum(filter(None, seconds.values()), 0.0),
        cells=cells,
        failures=failures,
        metric=metric_of(metric).title,
        best=best_of(best.values(), metric),
        seconds_left=_seconds_left(manifest, driver, trials, cells) if driver else None,
    )


def _validation_scores(results: Results, metric: str) -> dict[str, float]:
    """Of the ok trials, by id."""
    scores = results.scores("validation", metric)
    kept = pc.and_(pc.equal(results.trials["status"], "ok"), pc.is_finite(scores))
    ids = results.trials["trial_id"].filter(kept)
    return dict(zip(ids.to_pylist(), scores.filter(kept).to_pylist(), strict=True))


def _seconds_left(
    manifest: Manifest, driver: Holder, trials: pa.Table, cells: Sequence[CellStatus]
) -> float | None:
    if manifest.state != "running":
        return None
    own = trials.filter((pc.field("ended") >= driver.started) & (pc.field("status") != "failed"))
    rows = zip(*(own[name].to_pylist() for name in ("trial_id", *Timed._fields)), strict=True)
    timed = {trial_id: Timed(*fields) for trial_id, *fields in rows}
    remaining = {(at, "tune"): cell.tuning_trials - cell.tuned for at, cell in enumerate(cells)}
    remaining |= {(at, "final"): cell.final_trials - cell.final for at, cell in enumerate(cells)}
    left = seconds_left(list(timed.values()), remaining, time.time())
    budget = SearchSpec(time=(manifest.study.get("search") or {}).get("time")).time
    # A notebook's process may be far older than its run.
    if left and budget and (allowed := driver.started + budget - time.time()) > 0:
        return min(left, allowed)
    return left


def _verdicts(results: Results) -> dict[int, dict[str, Any]]:
    from search.comparison import table  # Only a study with `decide` pays for importing its statistics.

    analysis = table(results, metrics=results.manifest.metrics[0]).analysis
    estimates = analysis.leading
    found = {}
    for cell, look in analysis.looks.items():
        ended = "given up" if look.gave_up else estimates[cell].verdict or "unclear"
        found[cell] = {"verdict": "open" if look.next else ended, "repeats": look.repeats}
    return found


def heading(status: Status) -> str:
    cause = status.reason or status.driver
    return f"{status.name}: {status.state}" + (f" ({cause})" if cause else "")


def totals(status: Status) -> list[str]:
    lines = [
        f"{status.ok + status.pruned + status.failed:,} of {status.trials:,} trials ended: {status.ok:,} ok, "
        f"{status.pruned:,} pruned, {status.failed:,} failed, in {duration(status.seconds)} of trial time."
    ]
    verdicts = Counter(cell.verdict for cell in status.cells if cell.verdict)
    if status.seconds_left is not None:
        lines.append(f"{time_left(status.seconds_left, may_grow=bool(verdicts['open'])).capitalize()}.")
    if status.best is not None:
        leader = next(cell.title for cell in status.cells if cell.best == status.best)
        where = f", in {leader}" * (len(status.cells) > 1)
        so_far = " so far" * (status.state != "done")
        lines.append(f"Best validation score{so_far}: {status.metric} {_score(status.best)}{where}.")
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        lines.append(f"Comparisons: {counts}.{' Open ones may add further rounds.' * bool(verdicts['open'])}")
    return lines


def columns(status: Status) -> dict[str, list[str]]:
    cells = status.cells
    verdicts = [f"{cell.verdict} after {cell.repeats}" if cell.verdict else "" for cell in cells]
    return {
        "cell": [cell.title for cell in cells],
        "tuning": [f"{cell.tuned}/{cell.tuning_trials}" for cell in cells],
        "final": [f"{cell.final}/{cell.final_trials}" for cell in cells],
        "pruned": [str(cell.pruned) for cell in cells],
        "failed": [str(cell.failed) for cell in cells],
        "best": [_score(cell.best) for cell in cells],
    } | ({"comparison": verdicts} if any(verdicts) else {})


def _score(value: float | None) -> str:
    return "" if value is None else score_text(value)


def described(failure: Failure) -> tuple[str, str]:
    """Its cause, and where it happened."""
    cells = f"in {'; '.join(failure.cells[:3])}{' and others' * (len(failure.cells) > 3)}"
    return f"{len(failure.trial_ids)} failed: {failure.error}", cells


def last_printed(failure: Failure) -> list[str]:
    heading = f"  The last lines of {log_file(failure.trial_ids[0])}:"
    return [heading, *(f"    {line}" for line in failure.printed)] if failure.printed else []


def _page(status: Status) -> "Page":
    from search.comparison.grid import Grid, Page, text_column  # The command does without that import.

    cell, *values = (
        text_column(title, texts, numeric=title not in ("cell", "comparison"))
        for title, texts in columns(status).items()
    )
    failures = [", ".join(described(failure)) for failure in status.failures[:FAILURES_SHOWN]]
    if more := len(status.failures) - len(failures):
        failures.append(f"{more} more causes: see `failures`")
    grids = [Grid(heading(status), [cell], values)]
    for failure in (failure for failure in status.failures[:FAILURES_SHOWN] if failure.printed):
        grids.append(Grid(failure.error, [text_column("last printed", list(failure.printed))], []))
    return Page(grids, answer=totals(status) + failures)
