"""`history`: the tuning trials as an Optuna database, which optuna-dashboard opens."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from cluster.writing import Destination
from models.metrics.declared import stored_as
from search.errors import StudyError
from search.planning.cells import title
from search.store.results import Results
from search.study import Dimension

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

Row = Mapping[str, Any]


def history(out: str | Path, to: str | Path) -> Path:
    """Write a new SQLite file with an Optuna study for each cell and repeat."""
    import optuna

    from search.scheduling.sampler import directions, quiet_optuna

    results, target = Results(out), Destination(to, error=StudyError)
    manifest = results.manifest
    metrics = [manifest.tuned_on] if manifest.tuned_on else manifest.metrics
    trials = results.select(["settings", "curves", "seconds", "ended", "error"])
    for metric in metrics:
        trials = trials.append_column(metric, results.scores("validation", metric))
    tunings: dict[tuple[int, int], dict[int, list[Row]]] = {}
    tuning = trials.filter(pc.field("stage") == "tune").to_pylist()
    waiting = {(row["cell"], row["repeat"], row["number"]) for row in tuning if row["status"] == "pending"}
    for row in tuning:
        if (row["cell"], row["repeat"], row["number"]) not in waiting:
            tunings.setdefault((row["cell"], row["repeat"]), {}).setdefault(row["number"], []).append(row)
    if not tunings:
        raise StudyError(f"{out} has no tuning trials")

    # Built under a plain name, since the path goes into a URL, and moved into place when whole.
    with tempfile.TemporaryDirectory() as scratch, quiet_optuna():
        storage = optuna.storages.RDBStorage(f"sqlite:///{scratch}/history.db")
        for (position, repeat), candidates in tunings.items():
            cell = manifest.cells[position]
            name = title(cell.axes) + (f" (repeat {repeat})" if manifest.repeats > 1 else "")
            study = optuna.create_study(storage=storage, study_name=name, directions=directions(metrics))
            study.set_metric_names(list(map(manifest.typed, metrics)))
            space = {setting: Dimension(**fields) for setting, fields in cell.space.items()}
            study.add_trials([_trial(rows, space, metrics) for rows in candidates.values()])
        storage.engine.dispose()
        target.write(Path(scratch, "history.db").read_bytes())
    return target.path


def _trial(rows: Sequence[Row], space: Mapping[str, Dimension], metrics: Sequence[str]) -> "FrozenTrial":
    """One candidate, from the records of its seeds."""
    from optuna.trial import TrialState, create_trial

    from search.scheduling.sampler import as_choice, distribution

    first, statuses = rows[0], {row["status"] for row in rows}
    settings = json.loads(first["settings"])
    params, shapes = {}, {}
    for name, dimension in space.items():
        # A record holds what the method read, which need not be what was drawn: `without` may be shorter.
        if name in settings and dimension.applies(settings) and dimension.holds(settings[name]):
            params[name], shapes[name] = as_choice(settings[name]), distribution(dimension)
    worst_first = {"failed": TrialState.FAIL, "pruned": TrialState.PRUNED}
    state = next((worst_first[each] for each in worst_first if each in statuses), TrialState.COMPLETE)
    key = f"val_{stored_as(metrics[0])}"
    curve = {int(epoch["epoch"]): epoch[key] for epoch in json.loads(first["curves"]) if key in epoch}
    is_complete = state is TrialState.COMPLETE
    trial = create_trial(
        state=state,
        params=params,
        distributions=shapes,
        values=[fmean(row[name] for row in rows) for name in metrics] if is_complete else None,
        intermediate_values=curve if len(metrics) == 1 else None,
        user_attrs={"trial_ids": [row["trial_id"] for row in rows], "error": first["error"]},
    )
    trial.datetime_start = datetime.fromtimestamp(first["ended"] - first["seconds"])
    trial.datetime_complete = datetime.fromtimestamp(max(row["ended"] for row in rows))
    return trial
