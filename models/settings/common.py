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


def _terms(value: Any) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(term, str) for term in value):
        raise ModelError(f"without must be a list of loss terms, such as [orth, ratio] or [], not {value!r}")
    return sorted(set(value))


def _metric(value: Any) -> str:
    if isinstance(value, str) and is_own(value):
        return value
    return str(Setting("select_metric", "", choices=TUNABLE).check(value))


ARE_PAIRS = Condition("the texts are pairs", lambda now: now.is_paired)
LEARNS = Condition("the method learns", lambda now: now.method.fit != "none")
CLOZE = Condition("the method is a cloze method", lambda now: now.method.cloze)
STEPS = Condition("training takes steps", lambda now: now.takes_steps)
ENCODER_RUNS = Condition("the encoder runs in training", lambda now: now.trains_encoder)
ENCODER_LEARNS = when("train", "top", "lora", "all")
CONTRASTS = Condition("the encoder learns by contrast", lambda now: now.contrasts)
UNLABELLED = Condition("`unlabelled` is on", lambda now: now.has_prototypes and now.values["unlabelled"])
ACQUIRES = Condition("`acquire` is not `none`", lambda now: now.values.get("acquire", "none") != "none")

METHOD = Setting("method", "probe", "A method's name, or `FILE.py:Class` or `module:Class` for your own.")
ENCODER = Setting("encoder", "FacebookAI/roberta-base", "A hub name, `name@revision`, or a folder.")

SHARED = (
    Setting(
        "trust_remote_code",
        False,
        "Lets the Python code that comes with the encoder run.",
        when=Condition("the encoder brings code", lambda now: bool(now.encoder and now.encoder.remote_code)),
    ),
    Setting(
        "on_top_of",
        "none",
        "Adds the head's logits to those of this method, whose whitened vectors it reads.",
        choices=("none", "prototype", "contrastive"),
        when=Condition("the method is `epinet`, `ensemble` or `dropout`", lambda now: now.method.stacks),
    ),
    Setting(
        "train",
        "head",
        "What learns beside the head: nothing, the last layers, low-rank adapters, or the whole encoder.",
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
        "The template as typed, with learned vectors in front, or with a second mask for the coarse class.",
        choices=("manual", "soft", "p_tuning", "ptr"),
        when=CLOZE,
    ),
    Setting("without", [], "Loss terms to drop.", parse=_terms, when=STEPS),
    Setting(
        "pooling",
        "auto",
        "The vector that the head reads. `sentence` is the one that sentence-transformers gives. `auto` is "
        "that on a sentence encoder and the mean on a decoder; on other encoders it is the mask for `probe`, "
        "`prototype` and `contrastive`, and the first token for the rest.",
        choices=("auto", "mask", "first", "last", "mean", "max", "sentence"),
        when=Condition("the method is not a cloze method", lambda now: not now.method.cloze),
    ),
    Setting(
        "template",
        "{text} This is about {mask}.",
        "Text with `{text}` and `{mask}`, and for pairs `{pair}`; or a list of templates to use together.",
        parse=_templates,
        unless=((ARE_PAIRS, "{text} {pair} This is about {mask}."),),
        when=Condition("a mask is read", lambda now: now.method.cloze or now.values["pooling"] == "mask"),
    ),
    Setting(
        "prefix",
        "",
        'Text put before each input, such as `"query: "`. A sentence encoder\'s default prompt is the '
        "default under its own pooling.",
        parse=_prefix,
    ),
    Setting(
        "layer_means",
        False,
        "The head also reads the mean of all tokens before the first layer and after the middle one.",
        when=Condition(
            "the encoder is frozen, and the method is `blend` or not a cloze method",
            lambda now: not now.trains_encoder and (now.method.fit == "exact" or not now.method.cloze),
        ),
    ),
    Setting(
        "max_length",
        128,
        "The most tokens in an input. The text is cut, or the longer side of a pair; the prefix and the "
        "template never are. The default is lower for an encoder that reads fewer.",
        low=3,
    ),
    Setting("prompt_length", 8, "Learned prompt vectors.", low=1, when=when("prompt", "soft", "p_tuning")),
    Setting(
        "verbalizer",
        "names",
        "A class's label words as given, or widened and refined on unlabelled texts.",
        choices=("names", "kpt"),
        when=CLOZE,
    ),
    Setting(
        "kpt_words",
        20,
        "Neighbours in the embedding table to try for a class that has one label word.",
        low=1,
        when=when("verbalizer", "kpt"),
    ),
    Setting(
        "prior_correction",
        False,
        "Shifts the label scores so that, before training, unlabelled texts favour no class.",
        when=Condition(
            "the method is a cloze method that does not centre its scores itself",
            lambda now: now.method.cloze and not now.method.centres_scores,
        ),
    ),
    Setting(
        "lm_head",
        "all",
        "What learns in the masked-language head: all of it, the label words' vectors, or nothing.",
        choices=("all", "words", "frozen"),
        when=Condition("a cloze method takes steps", lambda now: now.method.cloze and now.takes_steps),
    ),
    Setting("top_layers", 2, "How many of the last layers learn.", low=1, when=when("train", "top")),
    Setting("lora_rank", 8, "The rank of the query and value adapters.", low=1, when=when("train", "lora")),
    Setting(
        "lora_alpha",
        16.0,
        "Adapters are scaled by this over their rank.",
        low=0,
        exclusive=True,
        when=when("train", "lora"),
    ),
    Setting(
        "head_first",
        False,
        "Fits the head on frozen features before the encoder or prompt starts to learn.",
        when=Condition(
            "the encoder runs in training, not by contrast, and the head learns",
            lambda now: now.trains_encoder and now.head_learns and not now.contrasts,
        ),
    ),
    Setting(
        "head_epochs",
        10,
        "The epochs of that first fit, or of a head on top of `contrastive` once the encoder has learned.",
        low=1,
        when=Condition(
            "`head_first` is on or the encoder learns by contrast, and the head has no exact fit",
            lambda now: (now.values.get("head_first", False) or now.contrasts) and now.method.fit == "steps",
        ),
    ),
    Setting(
        "lr",
        1e-3,
        "The learning rate of heads and prompts, and of the masked-language head on a frozen encoder.",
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
        "The learning rate of the encoder or its adapters, and of the masked-language head beside them.",
        low=0,
        exclusive=True,
        when=ENCODER_LEARNS,
        unless=((when("train", "lora"), 3e-4), (when("train", "top"), 1e-4), (CONTRASTS, 5e-5)),
    ),
    Setting("epochs", 20, "Passes over the training rows.", low=1, when=STEPS, unless=((ENCODER_RUNS, 5),)),
    Setting(
        "batch_size", 32, "Rows in a step.", low=1, when=STEPS, unless=((CONTRASTS, 32), (ENCODER_RUNS, 8))
    ),
    Setting(
        "micro_batch_size",
        0,
        "Rows in memory at once; their gradients add up to one step of `batch_size`. 0 is the whole batch.",
        low=0,
        when=Condition(
            "the encoder runs in training, not by contrast",
            lambda now: now.trains_encoder and not now.contrasts,
        ),
    ),
    Setting("weight_decay", 0.01, "AdamW's decay: the `l2` term.", low=0, when=keeps("l2")),
    Setting(
        "schedule",
        "linear",
        "How the rates fall after the warm-up.",
        choices=("linear", "cosine", "constant"),
        when=STEPS,
    ),
    Setting("warmup", 0.1, "The share of steps over which the rates rise.", low=0, high=1, when=STEPS),
    Setting(
        "max_grad_norm",
        0.0,
        "Gradients are clipped to this norm. 0 is no clipping.",
        low=0,
        when=STEPS,
        unless=((ENCODER_RUNS, 1.0),),
    ),
    Setting(
        "label_smoothing",
        0.0,
        "The share of each label that the cross-entropy spreads evenly over all classes.",
        low=0,
        high=1,
        when=Condition("steps lower a cross-entropy", lambda now: now.takes_steps and now.uses_cross_entropy),
    ),
    Setting(
        "class_weight",
        "none",
        "`balanced` weighs each training row by the inverse of its class's size, as scikit-learn does.",
        choices=("none", "balanced"),
        when=Condition("the method is fitted by cross-entropy", lambda now: now.uses_cross_entropy),
    ),
    Setting(
        "precision",
        "auto",
        "Of the encoder; heads and losses keep full precision. `auto` is `fp32` on a CPU, and on a GPU the "
        "half precision that the card does natively.",
        choices=("auto", "fp32", "bf16", "fp16"),
        when=ENCODER_RUNS,
    ),
    Setting(
        "feature_precision",
        "fp32",
        "Of the encoder that computes frozen features. `auto` is `bf16` on a CPU or GPU that does it "
        "natively, else `fp32`.",
        choices=("fp32", "bf16", "auto"),
        when=Condition("the encoder is frozen", lambda now: not now.trains_encoder),
    ),
    Setting(
        "select_epoch",
        "last",
        "Keeps the last epoch, or the best on validation rows.",
        choices=("last", "best"),
        when=STEPS,
    ),
    Setting(
        "select_metric",
        "accuracy",
        "What the best epoch is best at. In a study the default is the study's metric.",
        choices=TUNABLE,
        parse=_metric,
        when=when("select_epoch", "best"),
    ),
    Setting(
        "score_epochs",
        True,
        "Scores validation rows after every epoch, for the curves. Off, only after the last.",
        when=when("select_epoch", "last"),
        # Each scoring would solve the head again, from all the training rows.
        unless=((CONTRASTS, False),),
    ),
    Setting(
        "class_frequencies",
        "training",
        "Predictions assume those of the training rows, or those estimated on unlabelled texts.",
        choices=("training", "estimated"),
        when=LEARNS,
    ),
    Setting(
        "calibrate",
        "none",
        "`temperature` divides the logits by the number that gives validation rows the lowest NLL.",
        choices=("none", "temperature"),
    ),
    Setting(
        "thresholds",
        "each",
        "A label is predicted from this probability up: the one that gives validation rows the best F1 of "
        "`each` label, one `shared` by all for the best micro F1, or `half`. Under `each`, a label with "
        "fewer than 10 validation rows takes the shared one.",
        choices=("each", "shared", "half"),
        when=Condition("rows have several labels", lambda now: now.has_several_labels),
    ),
    Setting(
        "novelty",
        "auto",
        "What tells unknown classes from known ones. `auto` is `epistemic` for an epistemic method, "
        "`max_logit` for `prototype` and `contrastive`, and `entropy` for the rest.",
        choices=("auto", "entropy", "epistemic", "max_logit"),
    ),
    Setting(
        "joint_form",
        "dyadic",
        "Joint NLL draws all ten rows from a pair, or keeps both and draws eight.",
        choices=("dyadic", "both_rows"),
        when=Condition("the method is epistemic", lambda now: now.method.epistemic),
    ),
    Setting(
        "acquire",
        "none",
        "Active learning: how rows of the pool are chosen to be labelled.",
        choices=("none", "random", "entropy", "margin", "diverse_margin", "bald", "variance"),
        when=LEARNS,
    ),
    Setting("acquire_labels", 100, "Labels to add from the pool, in all.", low=0, when=ACQUIRES),
    Setting(
        "acquire_rounds",
        5,
        "They are added in this many equal parts, with a fresh fit before each.",
        low=1,
        when=when("acquire", "entropy", "margin", "diverse_margin", "bald", "variance"),
    ),
)

POOL_SIZE = Setting(
    "pool_size",
    500,
    "Rows of the training split that serve as unlabelled texts.",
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
FREE_NAMES = frozenset(
    {"prefix", "feature_precision", "on_top_of", "class_weight", "calibrate", "novelty", "thresholds"}
)
"""The first release let own heads declare these. A head that does goes without the shared setting."""


def settings_of(method: Method) -> tuple[Setting, ...]:
    """All but `method` and `encoder`, each after those that decide whether it is read."""
    own = {setting.name for setting in method.own_settings}
    if method.whole:
        afterwards = {"calibrate", "thresholds"} - own
        return (*method.settings, *(setting for setting in SHARED if setting.name in afterwards))
    return (*(setting for setting in SHARED if setting.name not in own), *method.own_settings, POOL_SIZE)
