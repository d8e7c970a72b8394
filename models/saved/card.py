"""The README of a saved model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from models.encoders.description import Encoder
from models.settings.config import Config
from models.settings.whole import AnyConfig
from models.targets import Target
from models.types import Labels

UNTUNED_CARD = """# The encoder before fine-tuning

This is the pretrained encoder that training started from, and not the trained model. What training changed
is in `../weights.safetensors`. Use the folder above with `episweep predict` or `episweep.load_model`.
"""
CLEANING = "user mentions, punctuation, digits and symbols were removed"
_HALF_PRECISION = (
    "They were measured in half precision, which episweep also uses for this model on a GPU. On a CPU, and "
    "as an ONNX or transformers model, it computes in float32, so a close call can fall the other way."
)
_SHOWN_APART = ("scores", "scored", "reading", "abstain", "limits")


def is_fine_tuned(config: Config) -> bool:
    """Judged by the settings alone, since asking the method would run a user's code."""
    return bool(config.values.get("train", "head") != "head")


def model_card(config: AnyConfig, labels: Labels, about: Mapping[str, Any], usage: Sequence[str] = ()) -> str:
    """`about` may hold anything. Those in `_SHOWN_APART` are known, and `scores` may be by split.

    `usage` holds the lines on how to use a converted model.
    """
    lines = [
        f"# A text {'classifier' if config.target.has_classes else 'regressor'} trained with episweep",
        "",
        f"The method {_code(config.values['method'])}"
        + (_on_encoder(config.encoder) if isinstance(config, Config) else "")
        + ".",
        "",
        _about_labels(config.target, labels),
        *_about_texts(about.get("reading") or {}),
        *_about_length(config),
        *_about_limits(about.get("limits") or ()),
        "",
        "## Use",
        "",
        *(usage or _own_usage(config, about)),
        *_about_abstaining(about.get("abstain")),
        *_table("Origin", ((key, value) for key, value in about.items() if key not in _SHOWN_APART)),
    ]
    if about.get("scored", True) and about.get("scores"):
        lines += _table("Scores", _flat(about["scores"]))
        lines += ["", "These are one seed's scores, on the study's own rows. Other texts may score lower."]
        if {"bf16", "fp16"} & {config.values.get("precision"), config.values.get("feature_precision")}:
            lines += ["", _HALF_PRECISION]
    else:
        reason = "" if about.get("scored", True) else ": it was refitted on all rows, and none was held out"
        lines += ["", "## Scores", "", f"This model is unscored{reason}."]
    return "\n".join([*lines, *_table("Settings", config.values.items()), ""])


def _about_labels(target: Target, labels: Labels) -> str:
    if not target.has_classes:
        return "It predicts a number, in the unit of its training labels."
    return (
        f"Classes: {', '.join(map(_code, labels.names))}."
        + " A text may get any number of them." * target.has_several
        + " They run from low to high, and it predicts the median one, not the likeliest." * target.has_order
    )


def _own_usage(config: AnyConfig, about: Mapping[str, Any]) -> list[str]:
    runs_code = bool(config.source) or any(encoder.remote_code for encoder in config.encoders)
    texts = '[("A text.", "Another text.")]' if config.is_paired else '["A text.", "Another text."]'
    cleaning = [
        "",
        f"It was trained on cleaned texts: {CLEANING}. `episweep predict` and `episweep.predict` do the same "
        "to new ones. `load_model` takes texts as they are, so pass them through `data_prep.clean` first.",
    ]
    return [
        "With episweep installed, in this folder:",
        "",
        "    episweep predict . texts.csv" + " --trust-code" * runs_code,
        "",
        "```python",
        "import episweep",
        "",
        f'answers = episweep.predict(".", {texts}{", trust_code=True" * runs_code})',
        "print(answers.read_all().to_pylist())",
        "```",
        *cleaning * bool(about.get("clean")),
        "",
        _about_encoder(config) if isinstance(config, Config) else _about_whole(config),
    ]


def _on_encoder(encoder: Encoder) -> str:
    return (
        f" on the encoder {_code(encoder.name)}, revision {_code(encoder.revision)}. "
        "The encoder's licence applies to its copy here"
    )


def _about_whole(config: AnyConfig) -> str:
    if config.llm is None:
        return "`model/` holds what its own `save` wrote."
    copies = [
        f"`{setting}/` is a copy of {_code(config.values[setting])}, revision {_code(own.revision)}, whose "
        "licence applies."
        for setting, own in config.pretrained.items()
    ]
    texts = "**`model/` holds any training texts and their labels. Share it only as you would those.**"
    return " ".join([*copies, texts] if config.uses_labels else copies)


def _about_encoder(config: Config) -> str:
    folder = (
        "The encoder was fine-tuned, but `untuned_encoder/` holds it as it was before"
        if is_fine_tuned(config)
        else "`encoder/` holds the pretrained encoder, unchanged and with no trained classifier"
    )
    return (
        f"{folder}: loading that folder with transformers does not give this model. "
        "All that was trained is in `weights.safetensors`, which episweep reads."
    )


def _about_texts(reading: Mapping[str, Any]) -> list[str]:
    columns = [_code(name) for name in reading.get("text", ())]
    how = "as a pair" if reading.get("is_paired") else "joined by a space"
    joined = f"s {', '.join(columns)}, {how}" if len(columns) > 1 else f" {''.join(columns)}"
    return ["", f"Its texts were read from the column{joined}."] if columns else []


def _about_length(config: AnyConfig) -> list[str]:
    if not isinstance(config, Config) and config.llm is None:
        return []
    most, what = config.values["max_length"], " of a text" if config.llm else ", any template's included"
    return ["", f"It reads up to {most} tokens{what}, and cuts a longer text at the end."]


def _about_limits(limits: Sequence[str]) -> list[str]:
    opening = ["", "## Limits", "", "These hold for the study's results on this model:", ""]
    return [*opening, *(f"- {_code(sentence)}" for sentence in limits)] if limits else []


def _about_abstaining(abstain: Mapping[str, Any] | None) -> list[str]:
    if not abstain:
        return []
    rule = (
        "It gives no answer where its highest probability is under `threshold`, which was chosen on "
        "the whole validation split for the `precision` above. That holds only for texts like those, with "
        "as many of unknown classes. `coverage` is the share of rows that it answers."
    )
    return [*_table("Abstaining", _flat(abstain)), "", rule]


def _flat(scores: Mapping[str, Any], split: str = "") -> Iterator[tuple[str, float]]:
    for name, score in scores.items():
        if isinstance(score, Mapping):
            yield from _flat(score, f"{name} ")
        elif score is not None:
            yield split + name, round(score, 4)


def _table(title: str, rows: Iterable[tuple[str, Any]]) -> list[str]:
    cells = [" | ".join(_code(cell).replace("|", "\\|") for cell in row) for row in rows]
    return (
        ["", f"## {title}", "", "| name | value |", "| --- | --- |", *(f"| {c} |" for c in cells)]
        if cells
        else []
    )


def _code(value: Any) -> str:
    """A code span, in which no text can become markup."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = " ".join(text.split()) or '""'
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if len(fence) == 1 else f"{fence} {text} {fence}"
