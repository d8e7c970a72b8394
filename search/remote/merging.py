"""One manifest for two runs of the same study, which may have covered other seeds or cells."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

from models.settings.declaration import MAY_BE_PATHS, PRETRAINED
from models.settings.paths import with_texts
from search.errors import StudyError
from search.hashing import canonical, digest
from search.store.manifest import CellInfo, Decide, Manifest, Slot, earlier_versions, joined_versions
from search.study.spec import SearchSpec


class _Run:
    """A manifest, with its cells and slots found by what they mean and not by their positions."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.keys = [canonical([cell.dataset, self.meanings(cell.axes)]) for cell in manifest.cells]
        self.cells = dict(zip(self.keys, manifest.cells, strict=True))
        self._slots: dict[tuple[str, int, str], list[Slot]] = {}
        for slot in manifest.slots:
            self._slots.setdefault((self.keys[slot.cell], slot.repeat, slot.stage), []).append(slot)

    def meaning(self, name: str, value: Any) -> Any:
        """A cluster may know an encoder's folder, a method's file or a file that it reads by another path."""
        if name in PRETRAINED and isinstance(value, str) and value in self.manifest.versions:
            return self.manifest.versions[value]
        if name == "method" and isinstance(value, str) and value in self.manifest.sources:
            return f"{value.rpartition('/')[2]}@{digest(self.manifest.sources[value])[:12]}"
        return with_texts(value, self.manifest.hashed_paths)

    def meanings(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.meaning(name, value) for name, value in values.items()}

    def leader(self, key: str) -> str:
        """The cell whose tuning this one uses."""
        tuned_by = self.cells[key].tuned_by
        return key if tuned_by is None else self.keys[tuned_by]

    def slots(self, key: str, repeat: int, stage: str) -> list[Slot]:
        return self._slots.get((key, repeat, stage), [])

    def trials_numbered(self, key: str, repeat: int, number: int) -> list[str]:
        """The tuning trials that a final slot's `number` stands for. Untuned cells have none."""
        return [
            slot.trial_id for slot in self.slots(self.leader(key), repeat, "tune") if slot.number == number
        ]


def merge(local: Manifest, pulled: Manifest, done: Set[str]) -> Manifest:
    """The cells, seeds and slots of both. `done` holds the ids that have an `ok` record in either."""
    if reason := difference(local, pulled):
        raise StudyError(reason)
    runs = [_Run(pulled), _Run(local)]
    keys = list(dict.fromkeys([*runs[1].keys, *runs[0].keys]))
    axes = {axis: _axis_values(axis, runs) for axis in pulled.axes}
    seeds = list(dict.fromkeys([*local.seeds, *pulled.seeds]))
    repeats = max(local.repeats, pulled.repeats)
    merger = _Merger(runs, done, {key: position for position, key in enumerate(keys)})
    slots = [slot for key in keys for repeat in range(repeats) for slot in merger.slots(key, repeat, seeds)]
    finished = {pulled.state, local.state} == {"done"} or (
        pulled.state == "done" and all(slot.trial_id in done for slot in slots)
    )
    changes = {
        "axes": {axis: list(values.values()) for axis, values in axes.items()},
        "cells": [merger.cell(key, axes) for key in keys],
        "datasets": local.datasets | pulled.datasets,
        "versions": local.versions | pulled.versions,
        "earlier_versions": joined_versions(map(earlier_versions, (local, pulled))),
        "folder_encoders": sorted({*local.folder_encoders, *pulled.folder_encoders}),
        "named_paths": local.named_paths | pulled.named_paths,
        "sources": local.sources | pulled.sources,
        "whole_models": sorted({*local.whole_models, *pulled.whole_models}),
        "own_metrics": local.own_metrics | pulled.own_metrics,
        "report": list(dict.fromkeys([*local.report, *pulled.report])),
        "decide": _longer(pulled.decide, local.decide),
        "seeds": seeds,
        "repeats": repeats,
        "slots": slots,
        "digest": "",
    }
    if pulled.state == "done" and not finished:
        changes |= {"state": "stopped", "reason": local.reason or "some of the merged trials have not run"}
    elif finished and not _is_still_decided(local, pulled, len(keys)):
        reason = "it joins two runs that decided other comparisons, and must run again to settle its own"
        changes |= {"state": "stopped", "reason": reason}
    return pulled.model_copy(update=changes)


def difference(local: Manifest, pulled: Manifest) -> str | None:
    """Why the two are different studies, or None when their trials can stand in one table."""
    for what, here, there in (
        ("name", local.name, pulled.name),
        ("metric", local.metrics, pulled.metrics),
        ("search.tune_on", local.tuned_on, pulled.tuned_on),
        ("search.finalists", *(_finalists(manifest) for manifest in (local, pulled))),
        ("set of axes", sorted(local.axes), sorted(pulled.axes)),
    ):
        if here != there:
            return f"its {what} is {here!r}, and the pulled study's is {there!r}"
    if (local.decide or pulled.decide) and local.seeds != pulled.seeds:
        return f"`decide` needs repeats alike, but its seeds are {local.seeds} and the others {pulled.seeds}"
    shared = local.datasets.keys() & pulled.datasets.keys()
    if not shared and "dataset" not in local.axes:
        return "it has other data"
    for name in sorted(shared):
        if local.datasets[name].fingerprint != pulled.datasets[name].fingerprint:
            return f"its data set {name!r} has other rows"
        if local.datasets[name].tests != pulled.datasets[name].tests:
            return f"its data set {name!r} has other further test sets"
    runs = _Run(local), _Run(pulled)
    return _edited_part(*runs) or _setting_difference(*runs) or _budget_difference(*runs)


def _longer(pulled: Decide | None, local: Decide | None) -> Decide | None:
    """The pulled study's margin, and room for the repeats of both."""
    if pulled is None or local is None:
        return pulled or local
    return pulled.model_copy(update={"most": max(pulled.most, local.most)})


def _is_still_decided(local: Manifest, pulled: Manifest, cells: int) -> bool:
    """More cells widen every interval, and repeats that were run for another margin may stop short."""
    if pulled.decide is None:
        return local.decide is None
    goes_further = local.decide and local.decide.most > pulled.decide.most
    is_alike = local.decide and local.decide.margin == pulled.decide.margin and cells == len(local.cells)
    return cells == len(pulled.cells) and bool(is_alike or not goes_further)


def _finalists(manifest: Manifest) -> dict[str, int] | None:
    finalists = SearchSpec.model_validate(manifest.study.get("search") or {}).finalists
    return None if finalists is None else finalists.model_dump()


def _edited_part(local: _Run, pulled: _Run) -> str | None:
    """One name for two things would be two rows of a table that nobody could tell apart."""
    for name, revision in local.manifest.named_paths.items():
        if pulled.manifest.named_paths.get(name, revision) != revision:
            return f"its {name} is another version than the pulled study's"
    for name in MAY_BE_PATHS:
        here, there = (
            {
                values[name]
                for cell in run.manifest.cells
                for values in (cell.settings, cell.axes)
                if isinstance(values.get(name), str)
            }
            for run in (local, pulled)
        )
        for value in sorted(here & there):
            if local.meaning(name, value) != pulled.meaning(name, value):
                return f"its {name} {value} is another version than the pulled study's"
    return None


def _setting_difference(local: _Run, pulled: _Run) -> str | None:
    for key in local.cells.keys() & pulled.cells.keys():
        here, there = (
            run.meanings(run.cells[key].settings | run.cells[key].space) for run in (local, pulled)
        )
        for name in sorted(here.keys() | there.keys()):
            if canonical(here.get(name)) != canonical(there.get(name)):
                return f"its {name} is {here.get(name)!r}, and the pulled study's is {there.get(name)!r}"
        if local.leader(key) != pulled.leader(key):
            return "its cells share their tuning in another way"
    if local.cells.keys() == pulled.cells.keys():
        return None
    # Cells that only one side has cannot be compared, so the study files are.
    for part in ("fixed", "tune"):
        here, there = (run.meanings(run.manifest.study.get(part) or {}) for run in (local, pulled))
        for name in sorted(here.keys() | there.keys()):
            if canonical(here.get(name)) != canonical(there.get(name)):
                return (
                    f"its {part}.{name} is {here.get(name)!r}, and the pulled study's is {there.get(name)!r}"
                )
    return None


def _budget_difference(local: _Run, pulled: _Run) -> str | None:
    """A longer tuning replaces a shorter one, but only if it does so in every cell."""
    trials = [(run.manifest.study.get("search") or {}).get("trials") for run in (local, pulled)]
    budgets = [max((cell.tuning_trials for cell in run.cells.values()), default=0) for run in (local, pulled)]
    shorter, longer = (local, pulled) if budgets[0] < budgets[1] else (pulled, local)
    left_short = any(cell.tuning_trials and key not in longer.cells for key, cell in shorter.cells.items())
    if trials[0] != trials[1] and budgets[0] != budgets[1] and left_short:
        return f"its cells had {budgets[0]} tuning trials, and the pulled study's had {budgets[1]}"
    return None


def _axis_values(axis: str, runs: Iterable[_Run]) -> dict[str, Any]:
    """Each value by its meaning, in the local study's order and the pulled one's spelling."""
    return {
        canonical(run.meaning(axis, value)): value
        for run in reversed(list(runs))
        for value in run.manifest.axes[axis]
    }


@dataclass(frozen=True)
class _Merger:
    runs: list[_Run]
    """The pulled one is first, and so wins ties."""
    done: Set[str]
    positions: dict[str, int]

    def cell(self, key: str, axes: dict[str, dict[str, Any]]) -> CellInfo:
        run = max(self._having(key), key=lambda run: run.cells[key].tuning_trials)
        cell, leader = run.cells[key], run.leader(key)
        spelt = {
            axis: axes[axis].get(canonical(run.meaning(axis, value)), value)
            for axis, value in cell.axes.items()
        }
        tuned_by = None if leader == key else self.positions[leader]
        repeats = max(run.manifest.repeats_of(run.cells[key]) for run in self._having(key))
        own = {"repeats": repeats} if any(run.manifest.decide for run in self.runs) else {}
        limits = list(dict.fromkeys(each for run in self._having(key) for each in run.cells[key].limits))
        return cell.model_copy(update={"axes": spelt, "tuned_by": tuned_by, "limits": limits} | own)

    def slots(self, key: str, repeat: int, seeds: list[int]) -> list[Slot]:
        """A tuning is taken whole from one run. Final trials join it if they rerun that tuning's winner."""
        leader = self._having(key)[0].leader(key)
        chosen = max(self._having(leader), key=lambda run: self._progress(run, leader, repeat))
        winner = next((slot.number for slot in chosen.slots(leader, repeat, "final")), None)
        finals: dict[int, Slot] = {}
        for run in self._having(key):
            for slot in run.slots(key, repeat, "final"):
                same = run.trials_numbered(key, repeat, slot.number) == chosen.trials_numbered(
                    leader, repeat, slot.number
                )
                if same and (slot.number == winner or slot.number < 0):
                    held = finals.setdefault(slot.seed, slot)
                    if held.trial_id not in self.done and slot.trial_id in self.done:
                        finals[slot.seed] = slot
        found = [*chosen.slots(key, repeat, "tune"), *(finals[seed] for seed in seeds if seed in finals)]
        return [slot._replace(cell=self.positions[key]) for slot in found]

    def _having(self, key: str) -> list[_Run]:
        return [run for run in self.runs if key in run.cells]

    def _progress(self, run: _Run, key: str, repeat: int) -> tuple[int, ...]:
        tuning, finals = run.slots(key, repeat, "tune"), run.slots(key, repeat, "final")
        return (
            run.cells[key].tuning_trials if tuning else 0,
            bool(finals),
            sum(slot.trial_id in self.done for slot in [*tuning, *finals]),
        )
