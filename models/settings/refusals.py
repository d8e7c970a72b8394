"""Combinations of valid values that make no sense together."""

from models.encoders.layouts import UNSUPPORTED
from models.encoders.recipe import FeatureRecipe
from models.errors import ModelError
from models.settings.config import BaseConfig, Config

_LEAST_CONTRASTED = 4
_ALLOWED_FOR_NUMBERS = {
    "on_top_of": ("none",),
    "label_smoothing": (0,),
    "class_weight": ("none",),
    "class_frequencies": ("training",),
    "calibrate": ("none",),
    "novelty": ("auto",),
    "acquire": ("none", "random", "variance"),
}
"""All other values of these settings act on classes or their probabilities."""


def refuse_nonsense(config: Config) -> None:
    """Raises a ModelError that gives the reason."""
    check_numbers(config)
    _check_encoder(config)
    check_pooling(config.inputs[-1])
    _check_training(config)
    _check_templates(config)
    _check_several_labels(config)


def _check_encoder(config: Config) -> None:
    settings, encoder = config.settings, config.encoder
    family = encoder.architecture.family
    if family in UNSUPPORTED:
        raise ModelError(
            f"episweep does not support the architecture {family} of {encoder.name!r}: {UNSUPPORTED[family]}"
        )
    if encoder.remote_code and not settings.trust_remote_code:
        raise ModelError(
            f"encoder {encoder.name!r} comes with Python code of its own; "
            "read that code, then set trust_remote_code: true to let it run"
        )
    if config.method.cloze and not encoder.has_language_head:
        raise ModelError(
            f"method {settings.method} scores label words, but encoder {encoder.name!r} has no "
            "masked-language head in its weights; use probe, mlp or epinet, or another encoder"
        )
    if settings.max_length > encoder.architecture.max_length:
        raise ModelError(
            f"max_length is {settings.max_length}, but {encoder.name!r} "
            f"reads at most {encoder.architecture.max_length} tokens"
        )
    if settings.train == "top":
        if family == "albert":
            raise ModelError(
                f"train: top needs separate layers, but those of {encoder.name!r} share their weights; "
                "use train: lora or all"
            )
        if settings.top_layers > encoder.layers:
            raise ModelError(
                f"top_layers is {settings.top_layers}, but {encoder.name!r} has {encoder.layers} layers"
            )


def check_pooling(recipe: FeatureRecipe) -> None:
    name = recipe.encoder.name
    if recipe.pooling == "sentence" and recipe.sentence is None:
        raise ModelError(
            "pooling: sentence needs an encoder that sentence-transformers saved, "
            f"but {name!r} has no modules.json"
        )
    if recipe.sentence and recipe.sentence.obstacle:
        raise ModelError(
            f"episweep cannot reproduce the vectors of {name!r}: {recipe.sentence.obstacle}. "
            "To read its transformer alone, set pooling to first, last, mean or max"
        )
    if recipe.pooling == "first" and recipe.encoder.architecture.causal:
        raise ModelError(
            f"{name!r} is a decoder, whose first token sees nothing of the text after it; "
            "use pooling: last or mean"
        )
    if recipe.layer_means and not recipe.allows_layer_means:
        raise ModelError(
            f"layer_means needs vectors of one length, but the sentence modules of {name!r} change theirs; "
            "turn it off, or use pooling: mean"
        )


def _check_training(config: Config) -> None:
    settings, now = config.settings, config.traits
    if now.learns_prompt and not config.uses_labels:
        raise ModelError(
            f"method {settings.method} trains nothing, so it cannot learn prompt: {settings.prompt}; "
            "give it prompt: manual or ptr in a variant of its own"
        )
    if now.contrasts and not now.trains_encoder:
        raise ModelError(
            "contrastive trains the encoder, so it needs train: top, lora or all; with train: head it is "
            "prototype"
        )
    if now.contrasts and settings.batch_size < _LEAST_CONTRASTED:
        raise ModelError(
            f"contrastive sets pairs of rows against each other, so batch_size must be at least "
            f"{_LEAST_CONTRASTED}, not {settings.batch_size}"
        )
    if config.settings.novelty == "epistemic" and not config.method.epistemic:
        raise ModelError(
            f"novelty: epistemic measures how indices disagree, but method {settings.method} has only one; "
            "use epinet, ensemble or dropout, or novelty: entropy or max_logit"
        )
    if now.takes_steps and not now.trains_encoder and not now.head_learns:
        raise ModelError(
            f"method {settings.method} has nothing to train with train: head and lm_head: frozen; "
            "that is method: zero_shot"
        )
    if settings.acquire in ("bald", "variance") and not config.method.epistemic:
        raise ModelError(
            f"acquire: {settings.acquire} measures how indices disagree, but method {settings.method} "
            "has only one; use epinet, ensemble or dropout, or acquire by entropy or margin"
        )
    if settings.acquire_labels > config.settings.pool_size:
        raise ModelError(
            f"acquire_labels is {settings.acquire_labels}, but pool_size is only {config.settings.pool_size}"
        )


def _check_templates(config: Config) -> None:
    learned = config.settings.prompt_length
    masks = 2 if config.settings.prompt == "ptr" else 1
    for recipe in config.inputs:
        if recipe.template.count("{pair}") != config.is_paired:
            raise ModelError(
                f"the texts are pairs, so template {recipe.template!r} must hold {{pair}} exactly once"
                if config.is_paired
                else f"template {recipe.template!r} has {{pair}}, but the data names no columns under `pair`"
            )
        if recipe.reads != masks:
            raise ModelError(
                f"template {recipe.template!r} has {recipe.reads} masks; "
                "prompt: ptr takes one or two, and every other prompt takes one"
            )
        # A token covers at least a byte, so most settings pass without loading the tokenizer.
        is_short = len(recipe.template.encode(errors="replace")) + learned < recipe.max_length
        may_lack_mask = recipe.pooling == "mask" and not config.encoder.has_language_head
        if is_short and not recipe.prefix and not may_lack_mask:
            continue
        from models.encoders.template import load_template

        length = load_template(recipe, learned).length
        if length + config.is_paired >= recipe.max_length:
            raise ModelError(
                f"max_length is {recipe.max_length}, which leaves no room for the text: "
                f"template {recipe.prefix + recipe.template!r} takes {length} tokens"
                + (f", {learned} of them learned" if learned else "")
            )


def _check_several_labels(config: Config) -> None:
    if not config.target.has_several:
        return
    if config.method.cloze:
        raise ModelError(
            f"method {config.settings.method} lets label words compete for one mask, so it cannot give "
            "a row several labels; use a method that pools, such as probe, prototype, mlp or epinet"
        )
    if config.settings.class_frequencies == "estimated":
        raise ModelError(
            "class_frequencies: estimated shares the rows out among the classes, so it needs one label to a "
            "row; with several, `thresholds` adapts to their frequencies"
        )


def check_numbers(config: BaseConfig) -> None:
    if config.target.has_classes:
        return
    method, cure = config.method, "If the numbers are few, `target: ordinal` makes them ordered classes"
    if method.cloze or method.base != "none" or (method.whole and "predict" not in method.answers_with):
        own = (
            "give it `predict(texts)`"
            if method.whole and config.source
            else "use probe, mlp, epinet or tfidf"
        )
        raise ModelError(
            f"method {config.settings.method} chooses among classes, but `target` is number; {own}. {cure}"
        )
    for name, allowed in _ALLOWED_FOR_NUMBERS.items():
        is_shared = not config.source or name not in (own.name for own in method.settings)
        if is_shared and config.values.get(name, allowed[0]) not in allowed:
            raise ModelError(
                f"{name}: {config.values[name]} needs classes, but `target` is number, which allows only "
                f"{', '.join(map(str, allowed))}. {cure}"
            )
