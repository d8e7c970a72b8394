"""`episweep init`, from Python: a commented study for the user's data."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from data_prep.errors import DataError
from data_prep.presets import PRESETS
from data_prep.spec import DataSpec
from data_prep.summary import Summary, summarise
from search.errors import StudyError
from search.onboarding import recipe
from search.onboarding.display import printable
from search.onboarding.inspection import describe

_FEW_ROWS = 500
_MOST_WORDS_SHOWN = 12


def init(
    source: str | Path | None = None, to: str | Path = "study.yaml", *, force: bool = False, **options: Any
) -> Path:
    """Writes a study for a file, folder or preset. `options` are those under a study's `data:`."""
    target = Path(to).expanduser()
    if target.exists() and not force:
        raise StudyError(f"{target} exists; name another file with --to, or replace it with --force")
    text = draft(source, target, options)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, "utf-8")
    except OSError as error:
        raise StudyError(f"cannot write {target}: {error.strerror}") from error
    return target


def draft(source: str | Path | None, target: Path, options: dict[str, Any]) -> str:
    """The text of a study that is to be saved as `target`."""
    spec = describe(source, options)
    for typed in spec.local_paths().values():
        if Path(typed).expanduser().resolve() == target.resolve():
            raise StudyError(f"{target} is the data itself; name another file with --to")
    summary = summarise(spec)
    for finding in summary.findings:
        if finding.kind == "unusable":
            raise DataError(finding.message)
    where = spec.preset or spec.hub or next(iter(spec.local_paths().values()))
    name = re.sub(r"[^\w-]+", "-", Path(where).name.split(".")[0]).strip("-") or "study"
    lines = [
        _comment(f"Check it:  episweep plan {shlex.quote(str(target))}"),
        _comment(f"Run it:    episweep run {shlex.quote(str(target))} --out out/{name}"),
        _comment("Edit it and run it again at any time: only what is new gets trained."),
        f"name: {_yaml(name)}",
        "",
        *_account(summary),
        *_data(spec, summary, target.resolve().parent),
        "",
        *_experiment(spec, summary),
    ]
    return "\n".join(lines) + "\n"


def _account(summary: Summary) -> Iterator[str]:
    yield _comment(f"{summary.rows:,} rows in {len(summary.classes):,} classes.")
    for sentence in (*summary.notes, *(finding.message for finding in summary.findings)):
        yield _comment(sentence)


def _data(spec: DataSpec, summary: Summary, folder: Path) -> Iterator[str]:
    fields = spec.model_dump(exclude_unset=True)
    for field, typed in spec.local_paths().items():
        path = Path(typed).expanduser().absolute()
        path = path.parent.resolve() / path.name
        fields[field] = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    if spec.hub is not None and Path(spec.hub).is_dir():
        fields["hub"] = str(Path(spec.hub).resolve())
    if spec.preset is None and summary.same_columns:
        is_mapping = all(name.startswith(f"{summary.label}.") for name in summary.one_hot)
        fields["text"] = summary.text if len(summary.text) > 1 else summary.text[0]
        fields["label"] = summary.label if is_mapping else summary.one_hot
    yield "data:"
    yield from (f"  {field}: {_yaml(value)}" for field, value in fields.items())
    if summary.rows < _FEW_ROWS and not (summary.own_splits or spec.folds or spec.split):
        yield _line("  # folds: 5", "with so few rows, test on each of them once")
    if spec.preset is None and not spec.words:
        if not all(re.search(r"[^\W\d_]{2}", name) for name in summary.classes):
            yield "  # These labels are not words. Until you give them some, zero_shot and blend only guess."
        yield _line("  # words:", "what should fill the template's {mask} for each class")
        for name in list(summary.classes)[:_MOST_WORDS_SHOWN]:
            yield f"  #   {_yaml(name)}: {_yaml([name.replace('_', ' ')])}"


def _experiment(spec: DataSpec, summary: Summary) -> Iterator[str]:
    yield _line("fixed:", "the same in every trial")
    yield _line(f"  encoder: {recipe.ENCODER}", "English; FacebookAI/xlm-roberta-base knows many languages")
    yield _line(f"  train: {recipe.TRAIN}", "head keeps the encoder frozen; top, lora and all train it")
    yield _line("  feature_precision: auto", "encodes in bf16 where the CPU or GPU does that natively")
    if spec.preset is None or "template" not in PRESETS[spec.preset].settings:
        yield _line(f"  template: {_yaml(recipe.TEMPLATE)}", "reword it so that your label words fit")
    yield _line("  layer_means: true", "heads also read means over the text, from lower layers")
    yield _line("  # class_frequencies: estimated", "helps uneven classes, from about 50 shots up")
    yield ""
    yield _line("compare:", "the table's axes; each combination is a cell")
    yield f"  method: [{', '.join(recipe.METHODS)}]"
    yield _line(f"  shots: [{', '.join(map(str, recipe.shots(summary)))}]", "training rows a class")
    yield ""
    yield _line("tune:", "tuned in each cell, on validation rows only")
    yield _line(f"  penalty: {list(recipe.PENALTIES)}", "or a range: {low: 1.0, high: 1e4, log: true}")
    yield _line(
        f"search: {{tune_on: {recipe.TUNE_ON}}}", "best for probes; for other methods, try finalists: 2"
    )
    yield ""
    yield _line(f"seeds: {recipe.SEEDS}", "each tuning's winner is tested on these, paired")
    yield _line(f"metric: {recipe.METRIC}", "or accuracy, macro_f1, nll, brier, ece")
    yield _line(f"baseline: {{method: {recipe.BASELINE}}}", "each cell is compared with this")
    yield _line("decide:", "tunes and tests afresh until each comparison is settled")
    yield _line(f"  margin: {recipe.MARGIN}", "a smaller difference counts as equivalent")
    yield _line(f"  most: {recipe.MOST_REPEATS}", "repeats; raise it later to go on")


def _line(content: str, remark: str) -> str:
    return f"{content:<44} # {remark}"


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _yaml(value: Any) -> str:
    """A value on one line. Text always gets quotes, so that it stays text whatever it looks like."""
    if isinstance(value, str):
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped) + '"'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    return str(value).lower()
