"""A sweep, the options that a table was asked with, and the statistics that follow from both."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import isinf, isnan
from statistics import median_low
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from models.metrics.declared import metric_of
from search.comparison import published, tuning
from search.comparison.effects import Effect, effects
from search.comparison.estimates import Estimate, Estimator, Interval, with_companions
from search.comparison.grid import TIMES_100
from search.comparison.judge import Judge
from search.comparison.selection import best_cells
from search.comparison.sweep import Sweep
from search.comparison.values import Spell, check_known, describe, resolve, show
from search.comparison.wording import Numbers, decimals, listed
from search.deciding.baselines import ROW_AXES, assumed_baselines, baselines_of
from search.deciding.rule import Look
from search.errors import StudyError


@dataclass(frozen=True)
class Options:
    """See `table` for their meanings."""

    metrics: Sequence[str] = ()
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    baseline: Mapping[str, Any] = field(default_factory=dict)
    differences: bool = True
    percent: bool = False
    interval: Interval = "auto"
    published: bool = False
    digits: int | None = None
    scale: int | None = None
    caption: str | None = None
    label: str | None = None
    for_paper: bool = False
    """Names are spelt for a paper's readers, and not as they are typed."""


@dataclass(frozen=True)
class Baselines:
    of: NDArray[np.int64]
    """The position of each cell's baseline; -1 where it has none, or is its own."""
    values: tuple[Mapping[str, Any], ...]
    """Such as `{"method": "prompt"}`. Several folders may each bring their own, and two may be assumed."""
    assumed: bool
    """Nobody stated a baseline."""

    @property
    def axes(self) -> list[str]:
        """Those that a baseline names alone. The verdicts say whether they matter."""
        return [axis for values in self.values if len(values) == 1 for axis in values]

    def name(self, spell: Spell = describe) -> str:
        if self.assumed and len(self.values) > 1:
            first, second = self.values
            within = {axis: value for axis, value in second.items() if axis not in first}
            return f"{spell(first)}, and within it {spell(within)}"
        return listed(list(map(spell, self.values)))


class Analysis:
    """Cells are known by their position in `sweep.cells`. Statistics are computed on first use."""

    def __init__(self, sweep: Sweep, options: Options) -> None:
        _check(sweep, options)
        self.sweep = sweep
        self.options = options
        own = [metric for manifest in sweep.manifests for metric in (*manifest.metrics, *manifest.report)]
        self.metrics = with_companions(options.metrics or own)
        self.metric = self.metrics[0]
        """The leading one."""
        self.shown = sweep.matching(options.where)
        self.with_results = [cell for cell in self.shown if sweep.runs[cell]]
        self.baselines = find_baselines(sweep, options.baseline)
        self.failed = sweep.count(status="failed")
        self.unfinished = sweep.runs < [cell.planned for cell in sweep.cells]

    def without_further_tests(self) -> "Analysis":
        """For what does not depend on the test rows: each cell is shown once."""
        if self.sweep.own_cells == len(self.sweep.cells):
            return self
        where = {name: typed for name, typed in self.options.where.items() if name != "test"}
        rows = [axis for axis in self.options.rows if axis != "test"]
        columns = [axis for axis in self.options.columns if axis != "test"]
        options = replace(self.options, where=where, rows=rows, columns=columns)
        return Analysis(Sweep(self.sweep.sources, further=False, names=self.sweep.names.given), options)

    def laid_out(self, **changes: Any) -> "Analysis":
        """The same statistics, with other options for their table."""
        other = copy(self)
        other.options = replace(self.options, **changes)
        return other

    def describe(self, values: Mapping[str, Any]) -> str:
        """Some values of axes, as `shots=5` or for a paper as `5 shots`."""
        read = {axis: value for axis, value in values.items() if value is not None}
        if self.options.for_paper:
            return ", ".join(self.name_of(axis, value) for axis, value in read.items())
        names = self.sweep.names
        return ", ".join(f"{names.axis(axis)}={names.value(axis, value)}" for axis, value in read.items())

    def name_of(self, axis: str, value: Any) -> str:
        """In words that need no heading."""
        return self.sweep.names.brief(axis, value, self.options.for_paper) or "all terms" * (value == [])

    def scale(self, metric: str) -> int:
        """Papers give scores that run from 0 to 1 in hundredths."""
        wanted = self.options.scale or (100 if self.options.for_paper else 1)
        return wanted if metric_of(metric).span == 1 else 1

    def numbers(self, metric: str, values: Iterable[float] | None = None) -> Numbers:
        """With decimals that suit these scores, or else those of the shown cells."""
        if values is None:
            values = self.sweep.test_means(metric)[self.shown]
        known = [value for value in values if not isnan(value)] or [1.0]
        size, steps = max(map(abs, known)), [self.sweep.margin(metric)]
        if isinf(metric_of(metric).span):
            # It can be in any unit, a cell may have diverged, and large scores may differ by little.
            size = median_low([abs(value) for value in known if value] or [1.0])
            steps.append(max(known) - min(known))
        digits, scale = self.options.digits, self.scale(metric)
        if digits is None:
            digits = decimals(size, min(filter(None, steps), default=0)) - 2 * (scale == 100)
        return Numbers(digits, scale)

    def numbers_by_cell(self, metric: str) -> dict[int, Numbers]:
        """An unbounded metric may have another unit on each data set."""
        means = self.sweep.test_means(metric)
        found: dict[int, Numbers] = {}
        for cells in self.sweep.by_dataset(self.shown) if isinf(metric_of(metric).span) else [self.shown]:
            found |= dict.fromkeys(cells, self.numbers(metric, means[cells]))
        return found

    def times(self, metric: str) -> str:
        """What follows a title to give its scale."""
        return TIMES_100 if self.scale(metric) == 100 else ""

    def heading(self, metric: str) -> str:
        return self.sweep.names.metric(metric) + self.times(metric)

    def in_title(self, metric: str) -> str:
        return self.sweep.names.in_sentence(metric) + self.times(metric)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.sweep)

    @cached_property
    def looks(self) -> dict[int, Look]:
        """Of each comparison that the study itself decides. Empty for another baseline than its own."""
        own = find_baselines(self.sweep, {}) if self.options.baseline else self.baselines
        return self.judge.looks(own.of) if (own.of == self.baselines.of).all() else {}

    @cached_property
    def estimates(self) -> dict[str, dict[int, Estimate]]:
        """By metric, then by cell."""
        estimator = partial(Estimator, self.judge, self.baselines.of, self.looks)
        return {each: estimator(each).estimate(self.shown, self.options.interval) for each in self.metrics}

    @property
    def leading(self) -> dict[int, Estimate]:
        """On the leading metric, by cell."""
        return self.estimates[self.metric]

    @property
    def averaged(self) -> list[int]:
        """The cells that effects are taken over. Further test sets count only where they alone are shown."""
        return [cell for cell in self.shown if cell < self.sweep.own_cells] or self.shown

    @cached_property
    def effects(self) -> dict[str, list[Effect]]:
        """By metric."""
        baseline = next(iter(self.baselines.values), {})
        return {each: effects(self.judge, self.averaged, baseline, each) for each in self.metrics}

    @property
    def has_averages(self) -> bool:
        """Otherwise each effect is just one cell's difference from another."""
        return any(effect.pairs > 1 for effect in self.effects[self.metric])

    @cached_property
    def contrasts(self) -> dict[str, "Analysis"]:
        """Each ablation against the whole loss, and each init against the first, all else being equal."""
        found = {}
        for axis in ("without", "init"):
            values = self.sweep.axes.get(axis, [])
            if len(values) > 1:
                reference = {axis: show([] if [] in values else values[0])}
                along = Analysis(self.sweep, replace(self.options, metrics=[self.metric], baseline=reference))
                if along.baselines.name() != self.baselines.name():
                    found[axis] = along
        return found

    @cached_property
    def references(self) -> set[int]:
        """The cells that are some other cell's baseline."""
        return set(self.baselines.of.tolist()) - {-1}

    @cached_property
    def winners(self) -> list[int]:
        """The cells that are the best of their rivals on validation rows."""
        return list(dict.fromkeys(self.winner_among.values()))

    @cached_property
    def rivals(self) -> dict[int, list[int]]:
        """As `Sweep.rivals`, of the shown cells that have a result."""
        return self.sweep.rivals(self.with_results)

    @cached_property
    def winner_among(self) -> dict[int, int]:
        """The winner of each set of `rivals` that has one."""
        return best_cells(self.sweep, self.rivals)

    @cached_property
    def points(self) -> list[tuning.TriedPoint]:
        return tuning.scored_points(self.sweep)

    @cached_property
    def front(self) -> list[tuning.TriedPoint]:
        """Empty with one objective."""
        several = len(self.sweep.objectives) > 1
        return tuning.pareto_front(self.sweep, self.points, self.shown) if several else []

    @cached_property
    def published(self) -> dict[str, dict[int, published.PublishedScore]]:
        wanted = self.metrics if self.options.published else []
        return {metric: published.match(self.sweep, metric) for metric in wanted}

    @property
    def unit(self) -> str:
        """What `n` counts."""
        return "repeat" if self.sweep.by_repeat[self.shown].all() else "seed"

    @property
    def tuned(self) -> list[int]:
        """The shown cells that tune something."""
        return [cell for cell in self.shown if self.sweep.cells[cell].info.space]

    @property
    def is_tuned_once(self) -> bool:
        """Some cell's every score comes from one tuning, whose luck no interval counts."""
        return not self.sweep.by_repeat[self.tuned].all()


def _check(sweep: Sweep, options: Options) -> None:
    check_known("interval", options.interval, get_args(Interval))
    placed = [*options.rows, *options.columns]
    for name in placed:
        check_known("axis", name, sweep.axes)
        if placed.count(name) > 1:
            raise StudyError(f"the axis {name} is named twice among the rows and columns")
    if options.percent and not options.differences:
        raise StudyError("--percent shows the differences, so it cannot go with --no-differences")
    if options.digits is not None and not 0 <= options.digits <= 12:
        raise StudyError(f"digits must be from 0 to 12, got {options.digits}")
    if options.scale not in (None, 1, 100):
        raise StudyError(f"scale must be 1 or 100, got {options.scale}")
    if options.label is not None and not re.fullmatch(r"[\w:./-]+", options.label, re.ASCII):
        raise StudyError(f"a label may hold letters, digits and : . / _ -, got {options.label!r}")


def find_baselines(sweep: Sweep, chosen: Mapping[str, Any]) -> Baselines:
    """`chosen` replaces the studies' own baselines. A folder that states none takes the first one stated."""
    override = {name: _one_value(sweep, name, typed) for name, typed in chosen.items()}
    stated = next((manifest.baseline for manifest in sweep.manifests if manifest.baseline), {})
    placed = [cell.placed for cell in sweep.cells]
    of = np.full(len(sweep.cells), -1)
    values = {}
    for source in sweep.sources:
        named = override or source.manifest.baseline or stated
        for turn, baseline in enumerate([named] if named else assumed_baselines(sweep.axes)):
            found = baselines_of(placed, list(sweep.axes), baseline)
            lacking = [cell for cell in found if sweep.cells[cell].results is source and of[cell] < 0]
            of[lacking] = [found[cell] for cell in lacking]
            if lacking or not turn:
                values[describe(baseline)] = baseline
    return Baselines(of, tuple(values.values()), assumed=not (override or stated))


def _one_value(sweep: Sweep, name: str, typed: Any) -> Any:
    if name in ROW_AXES:
        raise StudyError(
            "a baseline cannot name a data set or a test set: scores on different rows are never paired"
        )
    values = resolve(sweep.axes, name, typed)
    if len(values) > 1:
        raise StudyError(f"a baseline has one value of {name}, got {show(typed)!r}")
    return values[0]
