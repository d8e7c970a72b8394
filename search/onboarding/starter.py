"""`episweep init`, from Python: a commented study for the user's data."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cluster.writing import Destination
from data_prep.errors import DataError
from data_prep.in_memory import Copy, Frame, with_paths
from data_prep.loading import Summary, summarise_with_texts
from data_prep.numbers import MeasurementsError
from data_prep.presets import PRESETS
from data_prep.spec import DataSpec, checked
from search.errors import StudyError
from search.onboarding import recipe
from search.onboarding.inspection import describe, on_one_line
from search.study.loading import DECIDING_FOLDS

_TEXTS_JUDGED = 400
_MOST_WORDS_SHOWN = 12


def init(
    source: str | Path | Frame | None = None,
    to: str | Path = "study.yaml",
    *,
    force: bool = False,
    **options: Any,
) -> Path:
    """Writes a study for a file, folder or preset. `options` are those under a study's `data:`.

    The rows of a DataFrame or a `datasets` object are saved beside the study, as Parquet.
    """
    remedy = "name another file with --to, or replace it with --force"
    file = Destination(to, replace=force, remedy=remedy, error=StudyError)
    file.write(_draft_with_rows_saved(source, file.path, options).encode())
    return file.path


def _draft_with_rows_saved(source: Any, target: Path, options: dict[str, Any]) -> str:
    """A copy is named by its rows' hash, so it may be there already. A new one goes if no study comes."""
    with ExitStack() as undo:

        def saved(frame: Frame) -> Path:
            copy = Copy.of(frame)
            stem = f"{target.stem}.{copy.digest[:8]}"
            before = set(target.parent.glob("*"))
            path = copy.save(target.parent, stem, _write_once)
            if path not in before:
                undo.callback(shutil.rmtree if path.is_dir() else Path.unlink, path)
            return path

        text = draft(with_paths(source, saved), target, with_paths(options, saved))
        undo.pop_all()
    return text


def _write_once(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        Destination(path, error=StudyError).write(content)


def draft(source: str | Path | None, target: Path, options: dict[str, Any]) -> str:
    """The text of a study that is to be saved as `target`."""
    spec = describe(source, options).with_default_folds(DECIDING_FOLDS)
    for typed in spec.local_paths().values():
        if Path(typed).expanduser().resolve() == target.resolve():
            raise StudyError(f"{target} is the data itself; name another file with --to")
    spec, summary, texts = _read(spec)
    if problem := _problem(summary):
        raise DataError(problem)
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
        *_variants(spec, summary, recipe.is_english(texts)),
        "",
        *_experiment(spec, summary),
    ]
    return "\n".join(lines) + "\n"


def _read(spec: DataSpec) -> tuple[DataSpec, Summary, list[str]]:
    """With `target` stated, where the labels look like measurements or ratings."""
    try:
        summary, texts = summarise_with_texts(spec, _TEXTS_JUDGED)
    except MeasurementsError:
        return _read(_with_target(spec, "number"))
    if not (spec.says_labels_are_classes or spec.unknown) and recipe.are_ratings(summary):
        return _read(_with_target(spec, "ordinal"))
    return spec, summary, texts


def _with_target(spec: DataSpec, target: str) -> DataSpec:
    return checked(spec.model_dump(exclude_unset=True) | {"target": target}).with_default_folds(
        DECIDING_FOLDS
    )


def _problem(summary: Summary) -> str | None:
    return next((finding.message for finding in summary.findings if finding.kind == "unusable"), None)


def _account(summary: Summary) -> Iterator[str]:
    yield _comment(f"{summary.rows:,} {summary.of_what}.")
    for sentence in (*summary.notes, *(finding.message for finding in summary.findings)):
        yield _comment(sentence)


def _data(spec: DataSpec, summary: Summary, folder: Path) -> Iterator[str]:
    fields = spec.model_dump(exclude_unset=True)
    fields |= {field: _seen_from(folder, typed) for field, typed in spec.local_paths().items()}
    for (name, field), typed in spec.test_paths().items():
        fields["tests"][name][field] = _seen_from(folder, typed)
    if spec.hub is not None and Path(spec.hub).is_dir():
        fields["hub"] = str(Path(spec.hub).resolve())
    if spec.preset is None and summary.same_columns:
        is_mapping = all(name.startswith(f"{summary.label}.") for name in summary.one_hot)
        fields["pair" if spec.pair else "text"] = summary.text if len(summary.text) > 1 else summary.text[0]
        fields["label"] = summary.label if is_mapping else summary.one_hot
    yield "data:"
    yield from (f"  {field}: {_yaml(value)}" for field, value in fields.items() if field != "target")
    if spec.target:
        yield _line(f"  target: {spec.target}", "classes, ordinal (ordered classes) or number")
    elif recipe.are_numbered(summary):
        yield _line("  # target: ordinal", "if these numbers are ratings, and not mere ids")
    if summary.own_splits and not spec.folds and recipe.has_tiny_test_split(summary):
        yield _line(
            f"  # folds: {DECIDING_FOLDS}", "few test rows: pools your splits, and tests on every row"
        )
    if summary.ids:
        yield "  # These labels are no words. With `names` or `words`, methods can read what they mean."
    if spec.preset is None and not spec.words and spec.target != "number":
        yield _line("  # words:", "what each class is called, if its label does not say")
        for name in [name for name in summary.classes if name not in summary.unknown][:_MOST_WORDS_SHOWN]:
            yield f"  #   {_yaml(name)}: {_yaml([name.replace('_', ' ')])}"


def _seen_from(folder: Path, typed: str) -> str:
    path = Path(typed).expanduser().absolute()
    path = path.parent.resolve() / path.name
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _variants(spec: DataSpec, summary: Summary, is_english: bool) -> Iterator[str]:
    encoders = recipe.ENGLISH if is_english else recipe.MULTILINGUAL
    if not is_english:
        yield "# Many of these texts are not English, so the encoders are multilingual ones."
    yield _line("variants:", "two families of encoder; export picks on validation rows")
    if spec.target == "number":
        yield _line("  sentence:", "ridge regression, on a sentence encoder")
        yield from (f"    encoder: {encoders.sentence}", "    method: probe")
    else:
        yield _line("  prototype:", "class means, on a sentence encoder")
        yield from (f"    encoder: {encoders.sentence}", "    method: prototype")
        yield _line("    layer_means: true", "also reads means over the text, from lower layers")
        yield _line("    unlabelled: true", "also learns from training texts, without their labels")
        yield _line(f"    pool_size: {recipe.pool_size(summary)}", "at most this many")
    yield _line(
        "  probe:",
        f"{'ridge' if spec.target == 'number' else 'logistic'} regression, on a masked-language encoder",
    )
    yield f"    encoder: {encoders.masked}"
    yield "    method: probe"
    if summary.target in ("classes", "ordinal") and not summary.ids:
        yield _line("  blend:", "the same, added to the scores of the label words")
        yield f"    encoder: {encoders.masked}"
        yield "    method: blend"
        yield "    layer_means: true"
    yield _line("  tfidf:", "counts words, with no encoder: a cheap baseline")
    yield "    method: tfidf"
    if not is_english:
        yield _line("    character_ngrams: 4", "also counts parts of words")
    if spec.pair or spec.target == "number":
        gainers = "pairs" if spec.pair else "numbers may"
        yield _line("  # fine_tuned:", f"{gainers} gain much from it, and it is far slower")
        yield f"  #   encoder: {encoders.masked}"
        yield from ("  #   method: mlp", "  #   train: all")
        return
    yield _line("  # contrastive:", "trains the encoder: often better, and far slower")
    yield f"  #   encoder: {encoders.sentence}"
    yield "  #   method: contrastive"


def _experiment(spec: DataSpec, summary: Summary) -> Iterator[str]:
    are_numbers = spec.target == "number"
    each = "from each fifth of the labels" if are_numbers else "a class"
    yield _line("compare:", "each variant with each value is a cell of the table")
    yield _line(f"  shots: [{', '.join(map(str, recipe.shots(summary)))}]", f"training rows {each}")
    yield ""
    yield _line("fixed:", "the same in every trial")
    yield _line(f"  validation: {recipe.VALIDATION_ROWS}", "rows at most; `shots` is as many as for training")
    if not are_numbers:
        yield _line("  calibrate: temperature", "fits the probabilities to those rows")
    yield _line("  feature_precision: auto", "encodes in bf16 where the CPU or GPU does that natively")
    if spec.preset is None or "template" not in PRESETS[spec.preset].settings:
        template = recipe.PAIR_TEMPLATE if spec.pair else recipe.TEMPLATE
        yield _line(f"  template: {_yaml(template)}", "reword it to suit your task")
    yield ""
    yield _line("tune:", "in each cell that reads it, on validation rows only")
    penalties = recipe.PENALTIES_OF_NUMBERS if are_numbers else recipe.PENALTIES
    yield _line(f"  penalty: {list(penalties)}", "or a range: {low: 1.0, high: 1e4, log: true}")
    yield ""
    yield _line(f"seeds: {recipe.SEEDS}", "each tuning's winner is tested on these, paired")
    metric, others = recipe.METRICS[summary.target]
    yield _line(f"metric: {metric}", f"or {others}, ./mine.py:score and more")
    if recipe.tests_unknown_rows(summary):
        yield _line("report: [ood_auroc]", "how well texts of unknown classes are detected")
    yield _line(
        f"baseline: {{variant: {'sentence' if are_numbers else 'prototype'}}}",
        "each cell is compared with this",
    )
    yield _line("decide:", "repeats tuning and testing until each cell has a verdict")
    yield _line(f"  margin: {recipe.margin(summary)}", "a smaller difference counts as equivalent")
    yield _line(f"  most: {max(recipe.MOST_REPEATS, 2 * summary.folds)}", "repeats; raise it later to go on")


def _line(content: str, remark: str) -> str:
    return f"{content:<44} # {remark}"


def _comment(text: str) -> str:
    return f"# {on_one_line(text)}"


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
