"""The folder of `--format onnx`."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from models.converting import usage
from models.converting.framing import graph_tokenizer
from models.converting.tokenizing import Tokenization
from models.converting.traceable import ABSTAINED, Features, Outputs
from models.converting.usage import Text, Usage
from models.saved.predictor import Predictor
from models.train.model import Classifier

GRAPH, TOKENIZER, LABELS = "model.onnx", "tokenizer.json", "labels.json"

_IMPORTS = """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports to Microsoft unless this is set first.

import numpy as np
import onnxruntime
from tokenizers import Tokenizer"""
_LOADING = f"""onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(str(folder / "{GRAPH}"), providers=["CPUExecutionProvider"])
tokenizer = Tokenizer.from_file(str(folder / "{TOKENIZER}"))
if hasattr(tokenizer, "compile"):  # From version 1 of tokenizers on.
    tokenizer = tokenizer.compile()
labels = json.loads((folder / "{LABELS}").read_text(encoding="utf-8"))
"""
_CLASSIFY = """{encoding}
    inputs = {{
        "input_ids": np.array([each.ids for each in encoded], np.int64){shape},
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int64){shape},
    }}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs)))"""
_MEANINGS = {
    "uncertainty": "the entropy of the probabilities, in nats",
    "aleatoric": "the mean entropy under one epistemic index",
    "epistemic": "`uncertainty` less `aleatoric`",
    "novelty": "higher for a text that seems to be of none of the classes",
    "spread": "the standard deviation of the number over the epistemic indices",
}


def write(folder: Path, predictor: Predictor, model: Classifier, tokenization: Tokenization) -> Usage:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from models.converting.onnx_graph import write_graph

    tokenizer = graph_tokenizer(tokenization, model.config.inputs[0].max_length)
    tokenizer.save(str(folder / TOKENIZER), pretty=False)
    (folder / LABELS).write_text(json.dumps(model.labels.names, indent=2) + "\n", encoding="utf-8")
    example = _example(tokenizer, tokenization)
    write_graph(folder / GRAPH, Features(model, tokenization), Outputs(predictor, model), example)
    is_split = (folder / f"{GRAPH}.data").exists()
    return Usage(
        "onnxruntime and tokenizers (`pip install onnxruntime tokenizers`)",
        usage.standard_imports(tokenization, "json", "os") + "\n" + _IMPORTS,
        _body(tokenization),
        _printing(predictor, tokenization),
        [
            *_about_outputs(predictor),
            "",
            _about_inputs(tokenization)
            + f" Keep `{GRAPH}.data`, which holds the weights, beside it." * is_split,
            "",
            usage.about_preparing(tokenization),
        ],
    )


def answers(
    classify: Callable[[Sequence[Text]], dict[str, NDArray]], texts: Sequence[Text], names: Sequence[str]
) -> dict[str, NDArray]:
    return classify(texts)


def _example(tokenizer: Tokenizer, tokenization: Tokenization) -> list[Tensor]:
    """With padding, or the library would trace its short cut for a batch that has none."""
    texts, segments = ["a", "the day is a day"], len(tokenization.segments)
    encoded: Sequence[Text]
    if tokenization.around is None:
        encoded = [text for text in texts for _ in range(segments)]
    else:
        encoded = [(text, text) for text in texts] if tokenization.preparation.is_paired else texts
    found = tokenizer.encode_batch(encoded)
    shape = (len(texts), segments, -1) if tokenization.around is None else (len(texts), -1)
    return [
        torch.tensor([getattr(each, part) for each in found]).view(shape)
        for part in ("ids", "attention_mask")
    ]


def _body(tokenization: Tokenization) -> str:
    is_paired, constants, shape = tokenization.preparation.is_paired, "", ""
    if tokenization.around is None:
        sides = [side for template in tokenization.templates for side in template.sides]
        words = [
            (own.before, side, own.after) if is_paired else (own.before, own.after)
            for own, side in zip(tokenization.segments, sides, strict=True)
        ]
        constants = "AROUND = [\n" + "".join(f"    {own!r},\n" for own in words) + "]\n"
        each = (
            "before + prepare(pair[side]) + after for pair in texts for before, side, after in AROUND"
            if is_paired
            else "before + prepare(text) + after for text in texts for before, after in AROUND"
        )
        encoding = f"    parts = [{each}]\n    encoded = tokenizer.encode_batch(parts)\n"
        encoding += "    shape = len(texts), len(AROUND), len(encoded[0])"
        shape = ".reshape(shape)"
    elif tokenization.prepares:
        encoding = "    encoded = tokenizer.encode_batch(texts)"
    else:
        each = "(prepare(text), prepare(pair)) for text, pair" if is_paired else "prepare(text) for text"
        encoding = f"    encoded = tokenizer.encode_batch([{each} in texts])"
    classify = usage.OPENING + _CLASSIFY.format(encoding=encoding, shape=shape)
    return f"{_LOADING}{constants}\n\n{usage.preparing_source(tokenization)}{classify}"


def _printing(predictor: Predictor, tokenization: Tokenization) -> str:
    opening, named = f"{usage.example_texts(tokenization)}\nanswers = classify(texts)\n", "labels[prediction]"
    if not predictor.config.target.has_classes:
        return f'{opening}print(answers["prediction"])'
    if predictor.config.target.has_several:
        named = "[label for label, is_given in zip(labels, prediction) if is_given]"
    elif predictor.threshold is not None:
        named = f"None if prediction == {ABSTAINED} else {named}"
    return (
        f'{opening}for prediction, probabilities in zip(answers["prediction"], answers["probabilities"]):\n'
        f"    print({named}, probabilities)"
    )


def _about_outputs(predictor: Predictor) -> list[str]:
    target, prediction = predictor.config.target, f"[rows] | the position of the class in `{LABELS}`"
    if not target.has_classes:
        prediction = "[rows] | the number"
    elif target.has_several:
        prediction = "[rows, classes] | 1 where a label's probability reaches its threshold, else 0"
    elif predictor.threshold is not None:
        prediction += f", or {ABSTAINED} where the model abstains"
    return [
        "| output | shape | meaning |",
        "| --- | --- | --- |",
        *[f"| `probabilities` | [rows, classes] | in the order of `{LABELS}` |"] * target.has_classes,
        f"| `prediction` | {prediction} |",
        *(f"| `{name}` | [rows] | {_MEANINGS[name]} |" for name in predictor.uncertainties),
    ]


def _about_inputs(tokenization: Tokenization) -> str:
    if tokenization.around is None:
        inputs = (
            "The words of the prefix or template that touch a text must be tokenised with it, so `classify` "
            "adds them from `AROUND`, and both inputs are [rows, parts, tokens]. The graph adds the rest, "
            "and cuts long texts."
        )
    else:
        inputs = (
            "Both inputs are [rows, tokens]. The tokenizer and the graph add any prefix and template, and "
            "cut long texts."
        )
    return (
        f"{inputs} Use this folder's `{TOKENIZER}`, and not the encoder's. One call is one batch, so pass "
        f"a few dozen texts at a time. `{GRAPH}` holds the whole model."
    )
