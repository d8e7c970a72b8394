"""What all charts share: size, style, and colours that colour-blind readers can tell apart."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from numpy.typing import NDArray

from search.comparison.grid import one_line
from search.comparison.statistics import Floats
from search.comparison.sweep import Sweep
from search.reporting import naming

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
"""Okabe and Ito's palette, with grey for its yellow, which is too pale on white."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#6B7280"
WIDTH, HEIGHT, DPI = 4.8, 3.3, 190
_LEGEND_ROOM = 70
"""In characters."""

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's label may hold dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8EAEE",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#1F2937",
    "ytick.labelcolor": "#1F2937",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: Figure

    def save(self) -> tuple[bytes, bytes]:
        """As PNG and as PDF."""
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        self.figure.set_layout_engine("none")
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return png.getvalue(), pdf.getvalue()


def canvas(x: str = "", y: str = "", height: float = HEIGHT, width: float = WIDTH) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    axes = figure.add_subplot()
    axes.set(xlabel=short(x, 60), ylabel=short(y, 45))
    return figure, axes


def look(series: int) -> dict[str, Any]:
    """Series differ in marker as well as in colour."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": MARKERS[series % len(MARKERS)]}


def looks(sweep: Sweep, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """An arm of the study looks the same in every chart, unless another there has taken its colour."""
    arms = dict.fromkeys(naming.arm(sweep, cell) for cell in range(len(sweep.cells)))
    usual = {name: series for series, name in enumerate(arms)}
    wanted, taken = list(dict.fromkeys(names)), dict[int, str]()
    for name in wanted:
        if name in usual:
            taken.setdefault(usual[name] % len(COLOURS), name)
    found = {name: usual[name] for name in taken.values()}
    spare = (series for series in count() if series not in taken)
    return {name: look(found[name] if name in found else next(spare)) for name in wanted}


def styled(sweep: Sweep, cells: Sequence[int]) -> list[tuple[int, str, dict[str, Any]]]:
    """Each of a group's cells, with its name and its look."""
    names = [naming.arm(sweep, cell) for cell in cells]
    styles = looks(sweep, names)
    return [(cell, name, styles[name]) for cell, name in zip(cells, names, strict=True)]


def legend(figure: Figure, series: Sequence[tuple[Artist, str]]) -> None:
    """Above the plot, where it hides nothing. A single series needs none."""
    if len(series) < 2:
        return
    # The space keeps matplotlib from hiding a name that starts with an underscore.
    names = [f" {short(name, 60)}" for _, name in series]
    columns = max((n for n in range(2, len(names) + 1) if _legend_width(names, n) <= _LEGEND_ROOM), default=1)
    figure.set_figheight(figure.get_figheight() + 0.18 * ((len(names) - 1) // columns))
    handles = [handle for handle, _ in series]
    figure.legend(
        handles, names, loc="outside upper center", ncols=columns, handletextpad=0.2, columnspacing=1
    )


def _legend_width(names: Sequence[str], columns: int) -> int:
    return sum(int(lengths.max()) + 5 for lengths in np.array_split([len(name) for name in names], columns))


def band(axes: Axes, x: NDArray[Any], mean: Floats, half: Floats, style: dict[str, Any]) -> Artist:
    """A line in its interval. A lone point gets a bar, since a band would have no width."""
    if len(x) == 1:
        axes.errorbar(x, mean, half, color=style["color"], capsize=3)
    axes.fill_between(x, mean - half, mean + half, color=style["color"], alpha=0.14, linewidth=0)
    return axes.plot(x, mean, **style)[0]


def plain_log(axis: Axis) -> None:
    """A log scale's own tick labels are maths, which is switched off."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    low, high = axis.get_view_interval()
    narrow = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
    axis.set_minor_formatter(narrow if high < 30 * low else NullFormatter())


def short(text: str, most: int = 36) -> str:
    """The middle goes, because long names tend to differ at their ends."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
