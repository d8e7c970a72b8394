"""CSV, TSV and other separated text: finds the separator from the content."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from data_prep import arrays
from data_prep.formats import grid, quoting
from data_prep.formats.cells import LIST_JOINER, Batch
from data_prep.formats.quoting import Dialect, Line
from data_prep.names import fold
from data_prep.notes import Notes
from data_prep.spec import DataSpec

SEPARATORS = ("\t", ",", ";", "|")
_SAMPLE_CHARACTERS = 500_000
# Lines that open with their label: fastText's, TREC's, and "4 , a review".
_LABEL_FIRST = (
    (re.compile(r'"?__label__\S+ '), " "),
    (re.compile(r"[A-Z]+:[a-z]+ "), " "),
    (re.compile(r"-?\w+ , "), " , "),
)


def read(lines: Iterator[Line], path: Path, spec: DataSpec, notes: Notes) -> Iterator[Batch]:
    sample = _sample(islice(lines, spec.skip or 0, None))
    separator = spec.separator
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', sample[0][1], re.IGNORECASE)):
        separator = separator or declared[1]
        del sample[0]
    filled = [text for _, text in sample if text.strip()]
    if not filled:
        return
    lines = chain(sample, lines)
    separator = separator or _label_first(filled) or _find_separator(sample, path, spec)
    if separator is None:
        yield from _one_column(lines, filled, path, spec, notes)
        return
    is_fast_text = separator == " " and any("__label__" in text[:10] for text in filled)
    if separator == " " or len(separator) > 1:
        rows = _fast_text(lines) if is_fast_text else _two_parts(lines, filled, separator)
        if (
            spec.header is None
            and grid.named_header([text.split(separator) for text in filled[:1]], spec) is None
        ):
            spec = spec.model_copy(update={"header": False})
    else:
        rows = quoting.rows(lines, _dialect(sample, separator, spec), path.name, notes)
    for batch in grid.read(rows, path.name, spec, notes, separator):
        yield (
            {"label": batch["1"], "text": batch["2"]} if is_fast_text and list(batch) == ["1", "2"] else batch
        )


def _sample(lines: Iterator[Line]) -> list[Line]:
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line[1])
        if len(sample) >= grid.SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(sample) > 20):
            break
    return sample


def _cells(sample: Sequence[Line], dialect: Dialect) -> list[list[str]]:
    rows = quoting.rows(iter(sample), dialect, "", Notes())
    return [cells for _, cells in rows if any(cell.strip() for cell in cells)]


def _label_first(filled: Sequence[str]) -> str | None:
    for pattern, separator in _LABEL_FIRST:
        matches = sum(bool(pattern.match(text)) for text in filled)
        # With a header or with quotes, "4 , a review" is a padded CSV file.
        padded = separator != " " and (
            not pattern.match(filled[0]) or any(' , "' in t[:20] for t in filled[:2])
        )
        if matches > 0.95 * len(filled) and not padded and not all("\t" in text for text in filled):
            return separator
    return None


def _find_separator(sample: Sequence[Line], path: Path, spec: DataSpec) -> str | None:
    """The separator that best makes a table, or None for a text a line."""
    tables = {
        separator: rows
        for separator in SEPARATORS
        if any(separator in text for _, text in sample)
        and (rows := _cells(sample, Dialect(separator, spec.quoting is not False)))
    }
    headers = {}
    for separator, rows in tables.items():
        at = grid.named_header(rows, spec)
        if at is not None and len(rows[at]) > 1 and (at == 0 or _usual_width(rows[at:])[0] == len(rows[at])):
            headers[separator] = (at, -len(rows[at]))
    if headers:
        return min(headers, key=headers.__getitem__)
    if _is_column_name(next(text for _, text in sample if text.strip()), spec):
        return None
    declared = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})
    scores = {mark: score for mark, rows in tables.items() if (score := _score(rows, mark, declared))}
    return max(scores, key=scores.__getitem__, default=None)


def _is_column_name(text: str, spec: DataSpec) -> bool:
    return fold(text.strip('"')) in grid.header_names(spec)


def _usual_width(rows: Sequence[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return width, count / len(rows)


def _score(rows: Sequence[list[str]], separator: str, declared: bool) -> tuple[float, float] | None:
    """How well rows without a known header make a table, or None if they make none."""
    divided = [row for row in rows if len(row) > 1]
    if len(divided) < 0.6 * len(rows):
        return None
    width, share = _usual_width(rows)
    # Commas divide prose too, but a space follows them, and they leave no column of recurring values.
    variety = min(len({fold(row[end]) for row in divided}) for end in (0, 1, -1)) / len(divided)
    spaced = sum(row[1].startswith(" ") for row in divided) > len(divided) / 2
    if width > 1 and share >= 0.8:
        plain = separator == "\t" or (not spaced and (declared or (share == 1 and len(rows) > 1)))
        return (round(share, 1), -variety) if plain or variety <= 0.5 else None
    return (0.0, -variety) if variety <= 0.2 or (declared and not spaced) else None


def _dialect(sample: Sequence[Line], separator: str, spec: DataSpec) -> Dialect:
    rows = _cells(sample, Dialect(separator, spec.quoting is not False))
    if not rows:
        return Dialect(separator)
    at = grid.named_header(rows, spec)
    width = _usual_width(rows)[0] if at is None else len(rows[at])
    dialect = Dialect(separator, spec.quoting is not False, width)
    if spec.quoting is not None:
        return dialect
    counts = Counter((column, cell.strip()) for row in rows for column, cell in enumerate(row))
    labels = frozenset(key for key, count in counts.items() if count > 1 and key[1])
    return replace(dialect, quoting=_uses_quoting(sample, separator, rows), labels=labels)


def _uses_quoting(sample: Sequence[Line], separator: str, rows: Sequence[list[str]]) -> bool:
    """Tab-separated files often have no quoting. Quotes in the midst of bare cells give that away."""
    if separator != "\t":
        return True
    cells = [cell.strip() for _, text in sample for cell in text.split(separator) if '"' in cell]
    bare = sum(cell[0] != '"' and cell[-1] != '"' and '""' not in cell for cell in cells)
    doubled = any(cell[0] == '"' and '""' in cell for cell in cells)
    ragged = len({text.count(separator) for _, text in sample if text.strip()}) > 1
    needed = ragged and any("\t" in cell or "\n" in cell for row in rows for cell in row)
    return not bare or doubled or needed or sum(cell[0] == '"' for cell in cells) > len(rows) / 2


def _two_parts(lines: Iterator[Line], filled: Sequence[str], separator: str) -> Iterator[grid.Row]:
    """Cuts each line once, at the end where the label stands, unless all lines have as many parts."""
    firsts = {text.strip().split(separator, 1)[0] for text in filled}
    lasts = {text.strip().rsplit(separator, 1)[-1] for text in filled}
    label_first = len(firsts) <= len(lasts) or _label_first(filled) == separator
    cuts = -1 if separator.strip(" ,") and len({text.count(separator) for text in filled}) == 1 else 1
    for number, text in lines:
        if text.strip():
            cut = text.lstrip().split if label_first else text.rstrip().rsplit
            yield number, cut(separator, cuts)


def _fast_text(lines: Iterator[Line]) -> Iterator[grid.Row]:
    """doccano quotes such a line as CSV's one cell, and adds its comments to it."""
    for number, line in lines:
        text = line[1:].removesuffix('"').replace('""', '"') if line.startswith('"__label__') else line
        labels, rest = re.split(r"(?<!\S)(?!__label__|\s)|$", text, maxsplit=1)
        if text.strip():
            yield (
                number,
                [LIST_JOINER.join(labels.replace("__label__", "").split()), rest.split(" __comment__")[0]],
            )


def _one_column(
    lines: Iterator[Line], filled: Sequence[str], path: Path, spec: DataSpec, notes: Notes
) -> Iterator[Batch]:
    """A text a line, where a blank line is an empty text."""
    headed = _is_column_name(filled[0], spec) if spec.header is None else spec.header
    quoted = spec.quoting
    if quoted is None:
        quoted = headed or ".csv" in map(str.lower, path.suffixes)
    rows = quoting.rows(lines, Dialect(LIST_JOINER, quoted, width=1), path.name, notes)
    texts = (" ".join(cells) for _, cells in rows)
    name = fold(next((text for text in texts if text.strip()), "")) if headed else "1"
    while batch := list(islice(texts, arrays.BATCH_ROWS)):
        yield {name: arrays.strings(batch)}
