"""The folder of `--format transformers`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from models.converting import usage
from models.converting.stock import check_adds_prefix, needs_added_layer, not_stock
from models.converting.stock_weights import stock_model
from models.converting.tokenizing import Piece, Tokenization, framed
from models.converting.usage import Text, Usage
from models.encoders.library import quietly
from models.saved.predictor import Predictor
from models.targets.one import Ordinal
from models.train.model import Classifier

_LOADING = """classifier = pipeline(
    "text-classification", model=str(folder), device="cpu", dtype="float32", truncation=True, top_k=None
)
"""


def write(folder: Path, predictor: Predictor, model: Classifier, tokenization: Tokenization) -> Usage:
    tokenizer, [template] = _tokenizer(tokenization), tokenization.templates
    pad = _pad(tokenization)
    with quietly():
        built = stock_model(model, pad)
        built.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    has_segments = template.lead is not None and getattr(built.config, "type_vocab_size", 0) > 1
    declared = {
        # A family's own class would build its usual normalizer, and drop that of the file.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.config.inputs[0].max_length,
        "model_input_names": ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"],
        "pad_token": tokenizer.id_to_token(pad),
        "padding_side": "right",
        "split_special_tokens": True,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(declared, indent=2) + "\n", encoding="utf-8")
    return Usage(
        "transformers and torch",
        usage.standard_imports(tokenization)
        + "\nfrom itertools import accumulate" * isinstance(model.target, Ordinal)
        + "\n\nfrom transformers import pipeline",
        _body(tokenization),
        _printing(predictor, model, tokenization),
        [_about_pipeline(model, tokenization), "", usage.about_preparing(tokenization)],
    )


def answers(
    classify: Callable[[Sequence[Text]], list[list[dict[str, Any]]]],
    texts: Sequence[Text],
    names: Sequence[str],
) -> dict[str, NDArray]:
    scores = ({each["label"]: each["score"] for each in row} for row in classify(texts))
    found = np.array([[row[name] for name in names] for row in scores])
    return {"probabilities": found} if names[1:] else {"prediction": found[:, 0]}


def _tokenizer(tokenization: Tokenization) -> Tokenizer:
    [template], vocabulary = tokenization.templates, tokenization.vocabulary
    check_adds_prefix(tokenization)
    assert tokenization.around
    prefix, opening, closing = tokenization.around[0].before, template.opening, template.closing
    if not tokenization.preparation.is_paired:
        single = [Piece(opening + prefix), Piece("A"), Piece(closing)]
        return framed(tokenization.tokenizer, single, [*single[:2], Piece("B"), single[2]])
    second, split = int(template.lead is not None), len(template.between) - (template.lead or 0)
    first = [Piece(opening + prefix), Piece("A"), Piece(template.between[:split])]
    pair = [*first, Piece(template.between[split:], second), Piece("B", second), Piece(closing, second)]
    single = [Piece(vocabulary.opening + prefix), Piece("A"), Piece(vocabulary.closing)]
    return framed(tokenization.tokenizer, single, pair)


def _pad(tokenization: Tokenization) -> int:
    """A special token that is in no input: the usual one if there is one."""
    [template] = tokenization.templates
    used = {*template.opening, *template.between, *template.closing, tokenization.vocabulary.blank}
    special = tokenization.vocabulary.special_tokens
    free = sorted(special.keys() - used, key=lambda number: "pad" not in special[number].lower())
    if not free:
        raise not_stock("its tokenizer has no token to pad with")
    return free[0]


def _body(tokenization: Tokenization) -> str:
    text, pair = (name if tokenization.prepares else f"prepare({name})" for name in ("text", "pair"))
    given = "texts" if tokenization.prepares else f"[{text} for text in texts]"
    if tokenization.preparation.is_paired:
        given = f'[{{"text": {text}, "text_pair": {pair}}} for text, pair in texts]'
    classify = f"{usage.OPENING}    return classifier({given}, batch_size=16)"
    return f"{_LOADING}\n\n{usage.preparing_source(tokenization)}{classify}"


def _printing(predictor: Predictor, model: Classifier, tokenization: Tokenization) -> str:
    rule, each, named = "", "", 'scores[0]["label"]'
    if model.config.target.has_several:
        thresholds = model.calibration["thresholds"].tolist()
        rule = f"THRESHOLDS = {dict(zip(model.labels.names, thresholds, strict=True))!r}\n"
        named = '[each["label"] for each in scores if each["score"] >= THRESHOLDS[each["label"]]]'
    elif not model.target.has_classes:
        named = 'scores[0]["score"]'
    elif model.target.has_order:
        rule = f"ORDER = {list(model.labels.names)!r}\n"
        named = "ORDER[sum(share < 0.5 for share in accumulate(shares[label] for label in ORDER[:-1]))]"
        each = '    shares = {each["label"]: each["score"] for each in scores}\n'
    elif predictor.threshold is not None:
        rule = f"THRESHOLD = {predictor.threshold!r}  # The model abstains below this.\n"
        named += ' if scores[0]["score"] >= THRESHOLD else None'
    loop = f"for scores in classify(texts):\n{each}    print({named}, scores)"
    return f"{rule}{usage.example_texts(tokenization)}\n{loop}"


def _about_pipeline(model: Classifier, tokenization: Tokenization) -> str:
    added = " It has one layer more than the encoder, which does the mean pooling or the head's hidden layer."
    spelled = (
        " A text that holds the spelling of a special token, such as `</s>` or `[SEP]`, may get other "
        "probabilities than in episweep."
    )
    gets = "every class with its probability, the likeliest first" if model.target.has_classes else "a number"
    return (
        f"Each text gets {gets}. Keep `truncation=True`, or "
        "long texts are not cut as they were in training. The tokenizer adds any prefix."
        + spelled * bool(tokenization.vocabulary.spellings())
        + "\n\nThe head was rewritten to fit the stock class, partly with very small and very large weights."
        + added * needs_added_layer(model.config)
        + " So run it in float32, and neither quantise it nor train it further."
    )
