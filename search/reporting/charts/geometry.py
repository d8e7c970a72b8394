"""Pictures of `h`, the vectors that classes are scored from, after Li et al. (2023)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.selection import best_seed
from search.comparison.sweep import Sweep
from search.deciding.finals import Floats
from search.reporting.charts import focus
from search.reporting.charts.canvas import (
    TALL,
    Chart,
    plain_log,
    style_of,
)
from search.reporting.charts.predictions import class_matrix
from search.store.manifest import DatasetInfo

_MOST_ROWS = 600
_FEWEST_ROWS = 8
_MOST_NAMED = 12
_MOST_SINGULAR_VALUES = 100


@dataclass(frozen=True)
class LabelledVectors:
    labels: NDArray[np.int64]
    h: Floats


def geometry(analysis: Analysis) -> Iterator[Chart]:
    sweep = analysis.sweep
    for group, detailed in focus.with_details(analysis):
        for cell in detailed:
            if sample := _sample(sweep, cell):
                yield from _pictures(sample, sweep.cells[cell].data, naming.full(sweep, cell))
        yield from _spectrum(sweep, group)


def label_similarity(sample: LabelledVectors, classes: int) -> Floats:
    """Cosines between the classes' mean vectors, about the mean of all rows. NaN for an absent class."""
    members = np.eye(classes)[sample.labels]
    centres = members.T @ (sample.h - sample.h.mean(axis=0))
    lengths = np.linalg.norm(centres, axis=1, keepdims=True)
    directions = centres / np.where(lengths > 0, lengths, np.nan)
    return np.asarray(directions @ directions.T)


def _sample(sweep: Sweep, cell: int) -> LabelledVectors | None:
    """The best seed's, or while the study runs whichever is there."""
    rows = [best_seed(sweep, cell), *sweep.final_rows(cell)]
    tables = (sweep.cells[cell].results.sample(sweep.trial_id(row)) for row in rows)
    table = next((table for table in tables if table is not None and len(table)), None)
    if table is None:
        return None
    h = table["h"].combine_chunks().flatten().to_numpy().reshape(len(table), -1).astype(float)
    usable = np.flatnonzero(np.isfinite(h).all(axis=1))
    kept = np.random.default_rng(0).permutation(usable)[:_MOST_ROWS]
    enough = len(kept) >= _FEWEST_ROWS and h.shape[1] > 1
    return LabelledVectors(table["label"].to_numpy()[kept], h[kept]) if enough else None


def _pictures(sample: LabelledVectors, data: DatasetInfo, name: str) -> Iterator[Chart]:
    spread = sample.h.std(axis=0).max()
    if spread <= 1e-6 * np.abs(sample.h).max():
        caption = "The features have collapsed: every test row has the same vector."
        yield _scatter(np.zeros((len(sample.h), 2)), sample, data, f"PCA: {name}", caption)
        return
    pca = PCA(min(30, *sample.h.shape), random_state=0)
    reduced = pca.fit_transform(sample.h)
    caption = f"These two components hold {pca.explained_variance_ratio_[:2].sum():.0%} of the variance."
    yield _scatter(reduced, sample, data, f"PCA: {name}", caption)
    tsne = TSNE(perplexity=min(30, (len(reduced) - 1) / 3), max_iter=500, random_state=0)
    caption = "Neighbours are kept; distances between clusters mean little."
    yield _scatter(tsne.fit_transform(reduced / spread), sample, data, f"t-SNE: {name}", caption)
    chart = Chart("Label similarity", name, height=TALL)
    class_matrix(chart, label_similarity(sample, len(data.labels.names)), data, "RdBu", -1)
    yield chart.finished("Cosines between the classes' mean vectors, after centring all rows.")


def _scatter(points: Floats, sample: LabelledVectors, data: DatasetInfo, title: str, caption: str) -> Chart:
    labels, names = sample.labels, data.labels.names
    if len(names) > _MOST_NAMED and 1 < len(data.labels.coarse_names) < len(names):
        labels, names = np.array(data.labels.coarse_of)[labels], data.labels.coarse_names
        caption += " Colours are the coarse classes."
    chart, size = Chart(title, height=TALL), 13 if len(labels) > 250 else 24
    for label in np.unique(labels):
        x, y = points[labels == label, :2].T
        chart.points(names[label], x, y, size, alpha=0.85, linewidths=0, **style_of(label))
    if len(chart.series) > _MOST_NAMED:
        chart.series.clear()
    chart.axes.set(xticks=[], yticks=[])
    return chart.finished(caption)


def _spectrum(sweep: Sweep, cells: Sequence[int]) -> Iterator[Chart]:
    chart = Chart("Singular values", naming.place(sweep, cells), "rank", "singular value / largest", TALL)
    for cell, arm, style in focus.styled(sweep, cells):
        sample = _sample(sweep, cell)
        if sample and sample.h.any():
            values = np.linalg.svd(sample.h, compute_uv=False)[:_MOST_SINGULAR_VALUES]
            shares = np.maximum(values / values[0], 1e-6)
            chart.line(arm, np.arange(len(values)) + 1, shares, markevery=max(len(values) // 10, 1), **style)
    if chart.series:
        chart.axes.set_yscale("log")
        plain_log(chart.axes.yaxis)
        yield chart.finished("Of the uncentred vectors. A steep fall means that a few directions dominate.")
