"""The classification heads of transformers, and which models fit one. Imports without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from models.converting.tokenizing import Tokenization
from models.encoders.layouts import LAYOUTS
from models.errors import ModelError
from models.settings.config import Config


@dataclass(frozen=True)
class StockHead:
    """outer(activation(inner(pooled))), by the tensor names of a `...ForSequenceClassification`."""

    inner: str | None
    activation: str | None
    outer: str
    poolings: tuple[str, ...] = ("first",)
    norm: str | None = None
    """A layer norm just before `outer`."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """What the model's configuration must say for the head to be this."""


_BERT = StockHead("bert.pooler.dense", "tanh", "classifier")
_ROBERTA = StockHead("classifier.dense", "tanh", "classifier.out_proj")
_DEBERTA = StockHead("pooler.dense", "relu", "classifier", config={"pooler_hidden_act": "relu"})

STOCK_HEADS: Mapping[str, StockHead] = {
    "bert": _BERT,
    "albert": replace(_BERT, inner="albert.pooler"),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), _ROBERTA),
    "distilbert": StockHead("pre_classifier", "relu", "classifier"),
    "electra": replace(_ROBERTA, activation="gelu"),
    **dict.fromkeys(("deberta", "deberta-v2"), _DEBERTA),
    "modernbert": StockHead(
        "head.dense",
        "relu",
        "classifier",
        ("first", "mean"),
        norm="head.norm",
        config={"classifier_activation": "relu", "classifier_bias": True},
    ),
    "gpt2": StockHead(None, None, "score", ("last",), norm="transformer.ln_f"),
}


def not_stock(reason: str) -> ModelError:
    return ModelError(
        f"the stock classes of transformers cannot hold this model: {reason}. Use --format onnx"
    )


def pooling_of(config: Config) -> str:
    recipe = config.inputs[0]
    return " and ".join(recipe.sentence.modes) if recipe.sentence else recipe.pooling


def needs_added_layer(config: Config) -> bool:
    """The stock head lacks the model's pooling or its ReLU, so one more encoder layer must do that."""
    head = STOCK_HEADS[config.encoder.architecture.family]
    lacks_relu = config.settings.method == "mlp" and head.activation in ("tanh", None)
    return lacks_relu or pooling_of(config) not in head.poolings


def check_has_stock_head(config: Config, classes: int) -> None:
    architecture, method = config.encoder.architecture, config.settings.method
    family, sentence, pooling = architecture.family, config.inputs[0].sentence, pooling_of(config)
    if config.source or method not in ("probe", "mlp"):
        raise not_stock(f"they can express the heads of probe and mlp, and its method is {method}")
    if config.encoder.remote_code:
        raise not_stock("its encoder runs code of its own")
    if family not in STOCK_HEADS:
        raise not_stock(f"episweep knows no exact way to write its head for the architecture {family}")
    if config.inputs[-1].layer_means:
        raise not_stock("it has layer_means, and they read only the last layer")
    for module in sentence.modules if sentence else ():
        if module.kind != "Dense" or module.activation != "Identity":
            raise not_stock(
                f"they lack the sentence encoder's {module.kind} module (`pooling: mean` trains without it)"
            )
    if sentence and config.settings.prefix and not sentence.pools_prompt:
        raise not_stock("its pooling leaves out the prefix")
    can_add = architecture.packed and not LAYOUTS[family].shared
    poolings = ("first", "mean") if can_add else STOCK_HEADS[family].poolings
    if pooling not in poolings:
        raise not_stock(f"its pooling is {pooling}, and on {family} they allow {' or '.join(poolings)}")
    if needs_added_layer(config) and not can_add:
        raise not_stock(f"the head of {family} has no ReLU, which mlp needs")
    _check_room(config, classes)


def check_adds_prefix(tokenization: Tokenization) -> None:
    if tokenization.around is None:
        raise not_stock("its tokenizer cannot add the prefix by itself")


def _check_room(config: Config, classes: int) -> None:
    architecture, hidden = config.encoder.architecture, config.count("hidden_size")
    head, size = STOCK_HEADS[architecture.family], architecture.hidden_size
    if hidden and needs_added_layer(config):
        if hidden > architecture.inner_size or classes >= size:
            raise not_stock(
                f"a layer of its encoder has room for {architecture.inner_size} hidden units "
                f"and {size - 1} classes"
            )
        hidden = 0
    # A linear head passes a ReLU as two units for each class, and a norm takes up one unit.
    units, room = hidden or 2 * classes, size - bool(head.norm)
    if head.activation in ("relu", "gelu") and units > room:
        raise not_stock(f"its head needs {units} hidden units, and theirs has room for {room}")
