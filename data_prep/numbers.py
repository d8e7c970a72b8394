"""Labels that are numbers or have an order: `target: number` and `target: ordinal`."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from data_prep import labels
from data_prep.errors import DataError
from data_prep.names import THOUSANDS, as_number, in_order, listed, number_in, tidy
from data_prep.spec import DataSpec

MOST_FRACTIONS, MOST_WHOLE = 10, 20
"""More different numbers than this are no classes, unless they are ids."""
_MEASURED = re.compile(r"score|rating|stars?\b|grade|price|\bage\b|similarity|relatedness")
"""In the name of a column."""
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+,\d+")


class MeasurementsError(DataError):
    """The labels look like measurements, and no `target` is stated."""


def _has_decimal_commas(cells: Sequence[str]) -> bool:
    """Where some commas could stand before thousands, more than a stray few must show that they do not."""
    commas = list(filter(_DECIMAL_COMMA.fullmatch, cells))
    sure = sum(not THOUSANDS.fullmatch(cell) for cell in commas)
    has_points = any("." in cell and number_in(cell) is not None for cell in cells)
    return not has_points and (sure == len(commas) or sure >= max(3, len(commas) / 20))


def values_of(cells: Sequence[str]) -> NDArray[np.float64]:
    """NaN for what is no number."""
    cells = [cell.strip() for cell in cells]
    if _has_decimal_commas(cells):
        cells = [cell.replace(",", ".") for cell in cells]
    return np.array([number_in(cell) for cell in cells], float)


def is_named_as_measured(column: str) -> bool:
    return bool(_MEASURED.search(column.replace("_", " ")))


def refuse_measurements(cells: Sequence[str], column: str) -> None:
    """`cells` are distinct. As classes, 3.4 and 3.5 would be as far apart as 1 and 5."""
    cells = [cell.strip() for cell in cells if not labels.is_missing(cell)]
    alone = set(cells)
    # `3,5` may be the ids 3 and 5, and `007` is a code.
    are_lists = all(set(cell.split(",")) <= alone for cell in cells if "," in cell)
    cells = [cell for cell in cells if not (are_lists and "," in cell)]
    values = values_of(cells)
    found = np.unique(values[~np.isnan(values)])
    if len(found) <= MOST_FRACTIONS or np.isnan(values).mean() > 0.1:
        return
    if not (found % 1).any():
        are_ids = found[0] in (-1, 0, 1) and 2 * len(found) > found[-1] and not is_named_as_measured(column)
        if len(found) <= MOST_WHOLE or are_ids or any(re.match(r"0\d", cell) for cell in cells):
            return
    raise MeasurementsError(
        f"column {column!r} has {len(found):,} different numbers from {found[0]:g} to {found[-1]:g}, which "
        "look like measurements. Set `target: number` to predict the number, `target: ordinal` if they are "
        "ordered classes, or `target: classes` if they are mere codes"
    )


def as_ratings(cells: Sequence[str], spec: DataSpec, known: Iterable[str]) -> list[str]:
    """One label for each cell. A number has one spelling, and `NA` is no label unless it is named as one."""
    named = {
        labels.key(name, spec) for name in (*spec.named_labels(), *spec.order, *(spec.names or ()), *known)
    }
    given = [tidy(cell) for cell in cells]
    commas = _has_decimal_commas(given)
    return [
        ""
        if labels.is_missing(cell) and labels.key(cell, spec) not in named
        else as_number(cell, decimal_comma=commas)
        for cell in given
    ]


def order_of(class_of: Mapping[str, str], spec: DataSpec) -> list[str]:
    """The classes from low to high: as `order` lists them, or else by their numbers or those of their ids."""
    classes = in_order(set(class_of.values()) - {""})
    if spec.order:
        labels.check_known("order", spec.order, classes, spec)
        places = {labels.key(name, spec): place for place, name in enumerate(spec.order)}
        if lacking := [name for name in classes if labels.key(name, spec) not in places]:
            raise DataError(f"`order` lacks the classes {listed(lacking)}; add them, or `drop` them")
        return sorted(classes, key=lambda name: places[labels.key(name, spec)])
    if spec.target != "ordinal" or None not in map(number_in, classes):
        return classes
    ids = {label: number_in(label) for label, name in class_of.items() if name}
    if None in ids.values():
        raise DataError(
            f"`target` is ordinal, but the classes {listed(classes)} are no numbers. List them from low to "
            "high under `order`"
        )
    return list(dict.fromkeys(class_of[label] for label in in_order(ids)))


def are_measured(classes: Sequence[str]) -> bool:
    """They are rising or falling numbers, whose differences are then the errors."""
    steps = np.diff(np.array(list(map(number_in, classes)), float))
    return bool((steps > 0).all() or (steps < 0).all())


def wrong_number(cell: str, place: str, column: str) -> DataError:
    hint = "Write it with a decimal point, and no unit or mark for thousands"
    if not re.search(r"\d", cell):
        hint = "`drop` leaves such rows out, and `rename` gives them a number"
    return DataError(f"`target` is number, but {place} has {listed([cell])} in column {column!r}. {hint}")
