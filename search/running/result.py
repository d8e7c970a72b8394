"""What `run` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from search.comparison import Comparison
from search.comparison.formats import html, terminal
from search.comparison.grid import Page
from search.comparison.views import settings


@dataclass(frozen=True)
class RunResult:
    out: str
    trained: int
    """Trials that ran this time, whatever their end."""
    reused: int
    """Trials of the study that earlier runs had ended."""
    failed: int
    """Trials of the study that stand as failed, from this run or an earlier one."""
    stopped: str | None
    """Why the run ended before the study was done."""
    table: Comparison | None = field(repr=False)
    """None when the output could not be written."""
    tracking_errors: Mapping[str, str] = field(default_factory=dict)
    """For `on_record` and each tracker, why it missed trials, if it did. That fails no study."""

    @property
    def exit_code(self) -> int:
        return int(bool(self.failed or self.stopped))

    def winners(self) -> list[str]:
        """The best hyperparameters, in a few lines. `best` gives them as data."""
        return list(settings.sentences(self.table.analysis.without_further_tests())) if self.table else []

    def _repr_html_(self) -> str:
        return html.render(self._page())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        terminal.pretty(self._page(), printer)

    def _page(self) -> Page:
        lines = [f"{self.trained:,} trials ran, {self.reused:,} were done before."]
        if self.failed:
            lines.append(f"{self.failed:,} trials failed: `status` says why, and `retry_failed` reruns them.")
        if self.stopped:
            lines.append(f"The run stopped: {self.stopped}. The same call carries on from here.")
        page = self.table.page if self.table else Page([])
        return replace(page, answer=[*page.answer, *self.winners(), *lines])
