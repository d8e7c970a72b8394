"""A measured figure beside its target, and the arithmetic that several parts share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class Figure:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None
    """None where there is no target."""
    how: str = ""
    """The work and the raw numbers behind it."""


def markdown(figures: Iterable[Figure]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    rows = (f"| {f.what} | {f.measured} | {f.target} | {verdicts[f.met]} | {f.how} |" for f in figures)
    return "\n".join(["| what | measured | target | met | how |", "| --- | --- | --- | --- | --- |", *rows])


def speed_up(what: str, ours: float, theirs: float, target: float, how: str) -> Figure:
    times = f"{ours:,.1f} s against {theirs:,.1f} s. {how}"
    return Figure(what, f"{theirs / ours:.2f}× as fast", f"{target:g}×", theirs / ours >= target, times)


def side_by_side(what: str, ours: Sequence[float], theirs: Sequence[float], how: str) -> Figure:
    """A few seeds cannot prove two means equal, so every score is shown and there is no verdict."""
    each = " against ".join(", ".join(f"{score:.3f}" for score in side) for side in (ours, theirs))
    measured = f"{fmean(ours):.3f} against {fmean(theirs):.3f}"
    return Figure(f"{what}: weighted F1", measured, "within seed noise", None, f"{how} By seed: {each}.")


def estimate(what: str, planned: float, real: float) -> Figure:
    ratio, how = planned / real, f"Planned {planned:,.0f} s, took {real:,.0f} s."
    return Figure(
        f"{what}: `plan`'s estimate", f"{ratio:.2f}× the time", "0.5× to 2×", 0.5 <= ratio <= 2, how
    )


def pace(trials: Sequence[Mapping[str, Any]]) -> float:
    """Seconds a trial after start-up: from when every worker has ended one, until the last ends."""
    latest_first = sorted(trials, key=lambda trial: -trial["ended"])
    warm = max({trial["pid"]: trial["ended"] for trial in latest_first}.values())
    return (latest_first[0]["ended"] - warm) / sum(trial["ended"] > warm for trial in trials)
