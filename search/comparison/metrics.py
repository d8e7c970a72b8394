"""The metrics that a table is asked for, by the names that a user types."""

from collections.abc import Sequence
from pathlib import Path

from models.metrics.declared import METRICS, metric_of, returned_key
from models.metrics.own import OwnMetric
from search.comparison.sweep import Sweep
from search.comparison.values import check_known
from search.errors import StudyError


def metric_keys(sweep: Sweep, typed: Sequence[str]) -> tuple[str, ...]:
    return tuple(_key(sweep, name) for name in typed)


def _key(sweep: Sweep, name: str) -> str:
    """A file that is here is run, since the user named it. Otherwise the study's stored scores are shown."""
    known = {
        spelling: key
        for key, own in sweep.metric_names.items()
        for spelling in (own.rpartition(":")[2], metric_of(key).title, own, key)
    }
    if not sweep.has_data:
        return known.get(name) or _unnamed_score(name)
    known |= {built_in: built_in for built_in in METRICS}
    if ":" in name and (name not in known or Path(name.rpartition(":")[0]).is_file()):
        metric = OwnMetric.named(name, Path.cwd())
        sweep.metric_names.setdefault(metric.key, name)
        for source in sweep.sources:
            source.late.ask_for(metric)
        return metric.key
    if name not in known:
        check_known("metric", name, [*METRICS, *sweep.metric_names.values()])
    targets = [cell.data.target for cell in sweep.cells]
    if not any(target.has(known[name]) for target in targets):
        raise StudyError(f"{name} cannot be measured, since the labels are {targets[0].wording}")
    return known[name]


def _unnamed_score(name: str) -> str:
    if name not in METRICS:
        raise StudyError(
            f"nothing says which way {name!r} is better. If the function returns it, list it under `report`, "
            f"as in {{name: NAME, goal: minimize}}, and run the study again, which reuses its trials"
        )
    return returned_key(name, METRICS[name].maximize)
