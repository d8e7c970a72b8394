"""How a data set's rows were read, so that new files can be read in the same way."""

from dataclasses import dataclass, field
from typing import Any

LAYOUT_OPTIONS = ("separator", "quoting", "header", "skip", "surplus", "sheet", "records")
"""These describe one file, and may not suit the next."""
ROW_OPTIONS = ("target", "max_characters", "several_labels", "label_separator", "missing_marks", "keep_case")
"""These hold for every file."""
OPTIONS = ("encoding", *LAYOUT_OPTIONS, *ROW_OPTIONS)


@dataclass(frozen=True)
class Reading:
    """It names no file, since it travels in results and exported models. Empty fields are not known."""

    text: tuple[str, ...] = ()
    """The columns that were joined into a text. Those of a file with no header go by number."""
    label: str | None = None
    width: int = 0
    """The number of columns."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of `OPTIONS` that the study set."""
    classes: dict[str, str] = field(default_factory=dict)
    """The labels that became a class of another name. An empty name stands for rows left out."""
    unknown: tuple[str, ...] = ()
    """The classes that no model learned."""
    is_paired: bool = False
    """The two columns of `text` are the sides of a pair."""

    @property
    def has_several_labels(self) -> bool:
        return self.options.get("several_labels") == "multi"

    @property
    def target(self) -> str:
        """`classes`, `ordinal` or `number`; or `several_labels`."""
        return "several_labels" if self.has_several_labels else self.options.get("target", "classes")

    def among(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}
