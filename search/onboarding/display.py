"""A summary of data, for the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from data_prep.summary import Summary

_MOST_CLASSES = 150


def show(summary: Summary) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    used = f"{summary.rows:,}" + (f" of {summary.rows_read:,}" if summary.rows < summary.rows_read else "")
    counted = f"{used} {summary.of_what}; fingerprint {summary.fingerprint}"
    console.print(counted, summary.roles, sep="\n", soft_wrap=True)
    console.print(_classes(summary, console.width))
    sections = {
        "How it was read": summary.notes,
        "What could spoil a comparison": [finding.message for finding in summary.findings]
        or ["Nothing found."],
    }
    for title, sentences in sections.items():
        if sentences:
            console.print(title, style="bold")
        for sentence in sentences:
            console.print(f"- {printable(sentence)}", soft_wrap=True)


def printable(text: str) -> str:
    """Keeps a text's line breaks and control codes from acting on the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _classes(summary: Summary, width: int) -> Table:
    parent = {name: coarse for coarse, names in summary.tree.items() for name in names}
    counts = {"rows": summary.classes, **summary.splits}
    names = list(parent or summary.classes)
    shown = names[:_MOST_CLASSES]
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False, collapse_padding=True)
    if len(names) > len(shown):
        table.caption = f"and {len(names) - len(shown):,} more classes; --format json lists all"
    if parent:
        table.add_column("coarse", overflow="fold")
    table.add_column("range" if summary.target == "number" else "class", "all", overflow="fold")
    for title in counts:
        table.add_column(title, f"{summary.sizes.get(title, summary.rows):,}", justify="right", no_wrap=True)
    room = width - max(len(name) + len(parent.get(name, "")) for name in shown) - 10 * len(counts) - 8
    if room >= 15:
        table.add_column("first text", no_wrap=True, max_width=room)
    for name in shown:
        cells = [parent[name]] if parent else []
        cells += [name, *(f"{by_class[name]:,}" for by_class in counts.values())]
        cells += [summary.examples[name]] if room >= 15 else []
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table
