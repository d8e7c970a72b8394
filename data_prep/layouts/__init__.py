"""The exports of labelling tools. Each module knows one tool's records, and turns them into plain rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from data_prep.layouts import argilla, doccano, label_studio, label_studio_flat, prodigy
from data_prep.notes import Notes
from data_prep.spec import DataSpec


class ToolLayout(Protocol):
    def recognises(self, first: Mapping[str, Any]) -> bool:
        """Whether a file that opens with this record is such an export."""

    def rows(
        self, records: Iterable[dict[str, Any]], name: str, spec: DataSpec, notes: Notes
    ) -> Iterator[dict[str, Any]]:
        """A row for each record, so that predictions line up with the file. One not to use has no label."""


_LAYOUTS: tuple[ToolLayout, ...] = (argilla, label_studio, label_studio_flat, prodigy, doccano)


def find(first: Mapping[str, Any]) -> ToolLayout | None:
    return next((layout for layout in _LAYOUTS if layout.recognises(first)), None)
