"""What all charts share: size, style, and colours that colour-blind readers can tell apart."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from numpy.typing import ArrayLike, NDArray

from search.comparison.grid import one_line
from search.deciding.finals import Floats

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
"""Okabe and Ito's palette, with grey for its yellow, which is too pale on white."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_MOST_BANDS = 3
GREY, INK = "#6B7280", "#1F2937"
WIDTH, HEIGHT, DPI = 4.8, 3.3, 190
TALL = 0.85 * WIDTH
"""The height of a chart whose plot should be nearly square."""
_SCREEN_DPI = 120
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
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


class StyledFigure(Figure):
    """Keeps the style when a user draws it later: ticks are made, and fonts chosen, only then."""

    def draw(self, renderer: RendererBase) -> None:
        with rc_context(STYLE):
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been used."""
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=_SCREEN_DPI)
        return png.getvalue()


class Line(NamedTuple):
    name: str
    x: NDArray[Any]
    mean: Floats
    half: Floats
    style: Mapping[str, Any]


class Chart:
    """A figure with one plot. What is drawn through its methods, or added to `series`, is in the legend."""

    def __init__(
        self, subject: str, detail: str = "", x: str = "", y: str = "", height: float = HEIGHT
    ) -> None:
        self.title = f"{subject}: {detail}" if detail else subject
        self.caption = ""
        self.figure = StyledFigure((WIDTH, height), layout="constrained")
        FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_subplot()
        self.axes.set(xlabel=short(x, 60), ylabel=short(y, 45))
        self.series: list[tuple[Artist, str]] = []

    def line(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        self.series.append((self.axes.plot(x, y, **style)[0], name))

    def points(self, name: str, x: ArrayLike, y: ArrayLike, size: float, **style: Any) -> None:
        style.pop("linestyle", None)
        self.series.append((self.axes.scatter(x, y, size, **style), name))

    def with_intervals(self, lines: Sequence[Line]) -> None:
        """A few lines get bands. More would turn to mud, so they get bars, a little to one side each."""
        span = float(np.ptp(np.concatenate([line.x for line in lines]))) if lines else 0.0
        is_crowded, axes = len(lines) > _MOST_BANDS, self.axes
        for place, (name, x, mean, half, style) in enumerate(lines):
            if is_crowded or len(x) == 1:
                x = x + is_crowded * 0.012 * span * (place - (len(lines) - 1) / 2)
                some = slice(None, None, style.get("markevery"))
                axes.errorbar(x[some], mean[some], half[some], color=style["color"], ls="none", lw=0.9)
            else:
                axes.fill_between(x, mean - half, mean + half, color=style["color"], alpha=0.14, linewidth=0)
            self.line(name, x, mean, **style)

    def finished(self, caption: str) -> Self:
        """The legend goes above the plot, where it hides nothing. A single series needs none."""
        self.caption = caption
        if len(self.series) < 2:
            return self
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        names, handles = [f" {short(name, 60)}" for _, name in self.series], [each for each, _ in self.series]
        fitting = (n for n in range(2, len(names) + 1) if _legend_width(names, n) <= _LEGEND_ROOM)
        columns, figure = max(fitting, default=1), self.figure
        figure.set_figheight(figure.get_figheight() + 0.18 * ((len(names) - 1) // columns))
        figure.legend(
            handles, names, loc="outside upper center", ncols=columns, handletextpad=0.2, columnspacing=1
        )
        return self

    def save(self) -> tuple[bytes, bytes]:
        """As PNG and as PDF."""
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        self.figure.set_layout_engine("none")
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return png.getvalue(), pdf.getvalue()


def style_of(series: int) -> dict[str, Any]:
    """Series differ in marker as well as in colour."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": MARKERS[series % len(MARKERS)]}


def _legend_width(names: Sequence[str], columns: int) -> int:
    return sum(int(lengths.max()) + 6 for lengths in np.array_split([len(name) for name in names], columns))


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
