"""The settings that all methods share. Each stands after those that decide whether it is read."""

import re
from typing import Any

from models.errors import ModelError
from models.metrics.declared import TUNABLE, is_own
from models.settings.declaration import Condition, Method, Setting, keeps, when


def _templates(value: Any) -> str | list[str]:
    templates = list(value) if isinstance(value, list | tuple) else [value]
    if not templates or not all(isinstance(template, str) for template in templates):
        raise ModelError(
            f"template must be text or a list of texts, not {value!r}; in YAML, put it in double quotes"
        )
    for template in templates:
        unknown = set(re.findall(r"\{\w*\}", template)) - {"{text}", "{pair}", "{mask}"}
        if unknown:
            raise ModelError(
                f"template {template!r} has {min(unknown)}; only {{text}}, {{pair}} and {{mask}} are filled"
            )
        if template.count("{text}") != 1:
            raise ModelError(f"template {template!r} must hold {{text}} exactly once")
        if "{mask}" not in template:
            raise ModelError(f"template {template!r} has no {{mask}}, where the label word would stand")
    distinct = list(dict.fromkeys(templates))
    return distinct[0] if len(distinct) == 1 else distinct


def _prefix(value: Any) -> str:
    if not isinstance(value, str) or value != value.encode(errors="replace").decode():
        raise ModelError(f'prefix must be text, not {value!r}; in YAML, put it in double quotes: "query: "')
    return value


def _max_length(value: Any) -> int | str:
    try:
        return "auto" if value == "auto" else int(Setting("max_length", 0, low=3).check(value))
    except ModelError:
        raise ModelError(f"max_length must be auto or a whole number from 3, not {value!r}") from None


def _terms(value: Any) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(term, str) for term in value):
        raise ModelError(f"without must be a list of loss terms, such as [orth, ratio] or [], not {value!r}")
    return sorted(set(value))


def _metric(value: Any) -> str:
    if isinstance(value, str) and is_own(value):
        return value
    return str(Setting("select_metric", "", choices=TUNABLE).check(value))


ARE_PAIRS = Condition("the texts are pairs", lambda now: now.is_paired)
ARE_NUMBERS = Condition("`target` is `number`", lambda now: not now.target.has_classes)
LEARNS = Condition("the method learns", lambda now: now.method.fit != "none")
CLOZE = Condition("the method is a cloze method", lambda now: now.method.cloze)
STEPS = Condition("training takes steps", lambda now: now.takes_steps)
ENCODER_RUNS = Condition("the encoder runs in training", lambda now: now.trains_encoder)
ENCODER_LEARNS = when("train", "top", "lora", "all")
CONTRASTS = Condition("the encoder learns by contrast", lambda now: now.contrasts)
UNLABELLED = Condition("`unlabelled` is on", lambda now: now.has_prototypes and now.values["unlabelled"])
ACQUIRES = Condition("`acquire` is not `none`", lambda now: now.values.get("acquire", "none") != "none")

METHOD = Setting(
    "method",
    "probe",
    "The name of a built-in method, or `FILE.py:NAME` or `module:NAME` for your own class or function.",
)
ENCODER = Setting(
    "encoder",
    "FacebookAI/roberta-base",
    "The pretrained model: a name on the Hugging Face Hub, `name@revision`, or a folder.",
)

SHARED = (
    Setting(
        "trust_remote_code",
        False,
        "Runs the Python code that ships with the encoder, even if transformers has a class for it.",
        when=Condition(
            "the encoder brings code",
            lambda now: bool(now.encoder and (now.encoder.remote_code or now.encoder.has_optional_code)),
        ),
    ),
    Setting(
        "on_top_of",
        "none",
        "Stacks the head on this method: it reads the method's whitened embeddings, and adds to its logits.",
        choices=("none", "prototype", "contrastive"),
        when=Condition("the method is `epinet`, `ensemble` or `dropout`", lambda now: now.method.stacks),
    ),
    Setting(
        "train",
        "head",
        "What is fine-tuned along with the head: nothing (a frozen encoder), the last layers, LoRA adapters, "
        "or the whole encoder.",
        choices=("head", "top", "lora", "all"),
        when=Condition(
            "the method learns, and is neither `prototype` nor on top of it",
            lambda now: LEARNS.holds(now) and now.base != "prototype",
        ),
        unless=((CONTRASTS, "all"),),
    ),
    Setting(
        "prompt",
        "manual",
        "The kind of prompt: the plain template, a soft prompt, P-tuning, or a second mask for the coarse "
        "class.",
        choices=("manual", "soft", "p_tuning", "ptr"),
        when=CLOZE,
    ),
    Setting("without", [], "The loss terms to drop, for an ablation.", parse=_terms, when=STEPS),
    Setting(
        "pooling",
        "auto",
        "How token embeddings become one vector. `sentence` is what sentence-transformers returns. `auto` is "
        "`sentence` for a sentence encoder and `mean` for a decoder. For other encoders it is `first`, but "
        "`probe`, `prototype` and `contrastive` use `mask`, or `mean` if there is no MLM head.",
        choices=("auto", "mask", "first", "last", "mean", "max", "sentence"),
        when=Condition("the method is not a cloze method", lambda now: not now.method.cloze),
    ),
    Setting(
        "global_attention",
        True,
        "The first token attends to all tokens, and they to it, as in transformers' Longformer classifier.",
        unless=(
            (CLOZE, False),
            (Condition("the pooling is a sentence encoder's", lambda now: bool(now.sentence)), False),
        ),
        when=Condition(
            "the encoder is a Longformer",
            lambda now: bool(now.encoder and now.encoder.architecture.family == "longformer"),
        ),
    ),
    Setting(
        "template",
        "{text} This is about {mask}.",
        "The prompt template, with `{text}`, `{mask}` and, for sentence pairs, `{pair}`. A list of templates "
        "is an ensemble.",
        parse=_templates,
        unless=((ARE_PAIRS, "{text} {pair} This is about {mask}."),),
        when=Condition("a mask is read", lambda now: now.method.cloze or now.values["pooling"] == "mask"),
    ),
    Setting(
        "prefix",
        "",
        'A string that goes before every input, such as `"query: "`. Under its own pooling, a sentence '
        "encoder's default prompt is the default.",
        parse=_prefix,
    ),
    Setting(
        "layer_means",
        False,
        "Gives the head two more vectors: the mean over tokens before the first layer, and after the middle "
        "one.",
        when=Condition(
            "the encoder is frozen, and the method is `blend` or not a cloze method",
            lambda now: not now.trains_encoder and (now.method.fit == "exact" or not now.method.cloze),
        ),
    ),
    Setting(
        "max_length",
        "auto",
        "The maximum input length in tokens. `auto` is the least of 128, "
        "256, 512 and so on that holds 99% of the texts in their template, within the encoder's limit. The "
        "text, or the longer text of a pair, is truncated, but never the prefix or template.",
        parse=_max_length,
    ),
    Setting(
        "prompt_length",
        8,
        "The number of trainable prompt vectors.",
        low=1,
        when=when("prompt", "soft", "p_tuning"),
    ),
    Setting(
        "verbalizer",
        "names",
        "`names` uses each class's label words as given. `kpt` adds related words, and filters them on "
        "unlabelled texts.",
        choices=("names", "kpt"),
        when=CLOZE,
    ),
    Setting(
        "kpt_words",
        20,
        "How many nearest neighbours in the embedding matrix to try for a class with one label word.",
        low=1,
        when=when("verbalizer", "kpt"),
    ),
    Setting(
        "prior_correction",
        False,
        "Shifts the class scores before training, so that unlabelled texts favour no class.",
        when=Condition(
            "the method is a cloze method that does not centre its scores itself",
            lambda now: now.method.cloze and not now.method.centres_scores,
        ),
    ),
    Setting(
        "lm_head",
        "all",
        "What is trained in the MLM head: all of it, the label words' embeddings, or nothing.",
        choices=("all", "words", "frozen"),
        when=Condition("a cloze method takes steps", lambda now: now.method.cloze and now.takes_steps),
    ),
    Setting("top_layers", 2, "How many of the last layers are fine-tuned.", low=1, when=when("train", "top")),
    Setting(
        "lora_rank",
        8,
        "The rank of the LoRA adapters, which go on the layers that peft adapts.",
        low=1,
        when=when("train", "lora"),
    ),
    Setting(
        "lora_alpha",
        16.0,
        "LoRA's alpha. The adapters are scaled by alpha / rank.",
        low=0,
        exclusive=True,
        when=when("train", "lora"),
    ),
    Setting(
        "head_first",
        False,
        "Fits the head on frozen embeddings before the encoder or prompt is trained.",
        when=Condition(
            "the encoder runs in training, not by contrast, and the head learns",
            lambda now: now.trains_encoder and now.head_learns and not now.contrasts,
        ),
    ),
    Setting(
        "head_epochs",
        10,
        "Epochs for the `head_first` fit, or for a head on top of `contrastive` after fine-tuning.",
        low=1,
        when=Condition(
            "`head_first` is on or the encoder learns by contrast, and the head has no exact fit",
            lambda now: (now.values.get("head_first", False) or now.contrasts) and now.method.fit == "steps",
        ),
    ),
    Setting(
        "lr",
        1e-3,
        "The learning rate of heads and prompts, and of the MLM head if the encoder is frozen.",
        low=0,
        exclusive=True,
        when=Condition(
            "any of those takes steps",
            lambda now: (
                now.takes_steps
                and (
                    now.method.has_parameters
                    or now.learns_prompt
                    or now.values.get("train") == "head"
                    or now.values.get("head_first", False)
                )
            ),
        ),
    ),
    Setting(
        "encoder_lr",
        2e-5,
        "The learning rate for fine-tuning the encoder or its adapters, and the MLM head with them.",
        low=0,
        exclusive=True,
        when=ENCODER_LEARNS,
        unless=((when("train", "lora"), 3e-4), (when("train", "top"), 1e-4), (CONTRASTS, 5e-5)),
    ),
    Setting(
        "epochs",
        20,
        "The number of passes over the training rows.",
        low=1,
        when=STEPS,
        unless=((ENCODER_RUNS, 5),),
    ),
    Setting(
        "batch_size",
        32,
        "Training rows in each optimiser step.",
        low=1,
        when=STEPS,
        unless=((CONTRASTS, 32), (ENCODER_RUNS, 8)),
    ),
    Setting(
        "micro_batch_size",
        0,
        "Gradient accumulation: the rows in memory at once, in a step of `batch_size` rows. 0 is off.",
        low=0,
        when=Condition(
            "the encoder runs in training, not by contrast",
            lambda now: now.trains_encoder and not now.contrasts,
        ),
    ),
    Setting(
        "weight_decay", 0.01, "AdamW's weight decay, which is the loss term `l2`.", low=0, when=keeps("l2")
    ),
    Setting(
        "schedule",
        "linear",
        "The learning rate schedule after the warm-up.",
        choices=("linear", "cosine", "constant"),
        when=STEPS,
    ),
    Setting(
        "warmup", 0.1, "The fraction of steps spent on learning rate warm-up.", low=0, high=1, when=STEPS
    ),
    Setting(
        "max_grad_norm",
        0.0,
        "Gradient clipping: the maximum norm. 0 is off.",
        low=0,
        when=STEPS,
        unless=((ENCODER_RUNS, 1.0),),
    ),
    Setting(
        "label_smoothing",
        0.0,
        "The fraction of each label's probability that is spread evenly over all classes.",
        low=0,
        high=1,
        when=Condition("steps lower a cross-entropy", lambda now: now.takes_steps and now.uses_cross_entropy),
    ),
    Setting(
        "class_weight",
        "none",
        "`balanced` weights each training row by the inverse of its class's size, as scikit-learn does.",
        choices=("none", "balanced"),
        when=Condition("the method is fitted by cross-entropy", lambda now: now.uses_cross_entropy),
    ),
    Setting(
        "precision",
        "auto",
        "Mixed precision for the encoder; heads and losses keep full precision. `auto` is `fp32` on a CPU, "
        "and on a GPU the half precision that it supports natively.",
        choices=("auto", "fp32", "bf16", "fp16"),
        when=ENCODER_RUNS,
    ),
    Setting(
        "feature_precision",
        "fp32",
        "The precision in which a frozen encoder computes embeddings. `auto` is `bf16` on a CPU or GPU that "
        "supports it natively, and otherwise `fp32`.",
        choices=("fp32", "bf16", "auto"),
        when=Condition("the encoder is frozen", lambda now: not now.trains_encoder),
    ),
    Setting(
        "select_epoch",
        "last",
        "Keeps the last epoch's weights, or those with the best validation score.",
        choices=("last", "best"),
        when=STEPS,
    ),
    Setting(
        "select_metric",
        "accuracy",
        "The metric that picks the best epoch. In a study it defaults to the study's metric.",
        choices=TUNABLE,
        parse=_metric,
        when=when("select_epoch", "best"),
    ),
    Setting(
        "score_epochs",
        True,
        "Evaluates on the validation rows after every epoch, for the training curves. `false` evaluates only "
        "after the last.",
        when=when("select_epoch", "last"),
        # Each scoring would solve the head again, from all the training rows.
        unless=((CONTRASTS, False),),
    ),
    Setting(
        "class_frequencies",
        "training",
        "The class prior that predictions assume: that of the training rows, or one estimated from "
        "unlabelled texts.",
        choices=("training", "estimated"),
        when=LEARNS,
    ),
    Setting(
        "calibrate",
        "none",
        "`temperature` is temperature scaling, fitted to minimise the validation rows' NLL.",
        choices=("none", "temperature"),
    ),
    Setting(
        "thresholds",
        "each",
        "The decision thresholds of multi-label data. `each` maximises each label's validation F1, `shared` "
        "is one threshold that maximises micro F1, and `half` is 0.5. Under `each`, a label with fewer than "
        "10 validation rows uses the shared one.",
        choices=("each", "shared", "half"),
        when=Condition("rows have several labels", lambda now: now.target.has_several),
    ),
    Setting(
        "novelty",
        "auto",
        "The out-of-distribution score, which detects unknown classes. `auto` is `epistemic` for an "
        "epistemic method, `max_logit` for `prototype` and `contrastive`, and `entropy` for the rest.",
        choices=("auto", "entropy", "epistemic", "max_logit"),
    ),
    Setting(
        "joint_form",
        "dyadic",
        "How `joint_nll` samples ten rows from a pair of rows: `dyadic` draws all ten, and `both_rows` keeps "
        "both and draws eight.",
        choices=("dyadic", "both_rows"),
        when=Condition("the method is epistemic", lambda now: now.method.epistemic),
    ),
    Setting(
        "acquire",
        "none",
        "The acquisition function of active learning, which picks the unlabelled texts to label.",
        choices=("none", "random", "entropy", "margin", "diverse_margin", "bald", "variance"),
        when=LEARNS,
    ),
    Setting(
        "acquire_labels", 100, "The labelling budget: how many labels to add in all.", low=0, when=ACQUIRES
    ),
    Setting(
        "acquire_rounds",
        5,
        "The number of equal rounds in which labels are added. The model is retrained before each.",
        low=1,
        when=when("acquire", "entropy", "margin", "diverse_margin", "bald", "variance"),
    ),
)

POOL_SIZE = Setting(
    "pool_size",
    500,
    "How many rows of the training split serve as the pool of unlabelled texts.",
    low=1,
    when=Condition(
        "`acquire`, `unlabelled`, `kpt`, `prior_correction`, `class_frequencies` or the exact `ratio` term "
        "needs them",
        lambda now: (
            ACQUIRES.holds(now)
            or UNLABELLED.holds(now)
            or now.values.get("verbalizer") == "kpt"
            or now.values.get("prior_correction", False)
            or now.values.get("class_frequencies") == "estimated"
            or now.values.get("ratio_form") == "exact"
        ),
    ),
    unless=((UNLABELLED, 20_000), (ACQUIRES, 2000)),
)
"""Comes after a method's own settings, since some of those ask for a pool."""

COMMON = (METHOD, ENCODER, *SHARED, POOL_SIZE)


def settings_of(method: Method) -> tuple[Setting, ...]:
    """All but `method` and `encoder`, each after those that decide whether it is read."""
    own = {setting.name for setting in method.own_settings}
    if method.whole:
        afterwards = set() if method.is_function else {"calibrate", "thresholds"} - own
        return (*method.settings, *(setting for setting in SHARED if setting.name in afterwards))
    return (*(setting for setting in SHARED if setting.name not in own), *method.own_settings, POOL_SIZE)
