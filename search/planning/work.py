"""A rough count of a trial's arithmetic and steps, and how long they take a core or a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import models
from models.encoders.description import Encoder
from models.settings.config import KERNEL_ANCHORS, Config
from models.settings.in_context import FRAME
from search.planning.rows import HELD_OUT, WHOLE_VALIDATION, count_tokens
from search.planning.trials import Trial

_EXACT_FIT_PASSES, _EXACT_FIT_STEPS = 60, 20
"""An exact fit has the arithmetic of so many passes, and beside that the overhead of so many steps."""
_OWN_MODEL_FLOPS = 4e11
"""Nothing tells what a user's whole model needs. Plans take ten seconds of a core."""
_TFIDF_FLOPS_A_WEIGHT, _MOST_TERMS = 20_000, 300_000

START_SECONDS = 3.0
"""Reading the study and its data, and importing torch."""
RAY_SECONDS = 3.0
"""What starting and stopping a Ray adds to that."""

_TRIAL_SECONDS = 0.012
_STEP_SECONDS = 1.2e-3
"""What a step costs a core beside its arithmetic. A fused group pays it once."""
_UPDATE_FLOPS = 150
"""An optimiser's update of one weight is bound by memory: it takes a core as long as this much arithmetic."""

TYPICAL_CORE = 40e9
"""Its arithmetic in a second."""

# These are fitted to an H100's times in bf16, which docs/performance.md gives.
GPU_FLOPS = 147e12
_GPU_UPDATE_SECONDS = 1.1e-11
_GPU_STEP_SECONDS = 0.3e-3
"""The least that a step's kernels take, however small they are."""
_LAUNCH_SECONDS = 2.8e-3
"""What a worker takes to launch them."""
_GPU_TRIAL_SECONDS = 0.1
"""What a worker takes to build, score and store a trial."""


@dataclass(frozen=True, slots=True)
class Work:
    """Of a trial, frozen features aside."""

    flops: float
    steps: float
    """A step through the encoder counts once more for each of its layers."""
    updates: float = 0.0
    """The trained weights, times the optimiser's steps."""


def work_of(trial: Trial) -> Work:
    config, row_sets = trial.setup.config, trial.row_sets
    rows, classes = row_sets["train"].size, len(trial.source.labels.names)
    tokens = trial.source.mean_tokens(config.settings.max_length)
    if config.llm:
        return Work(_answering_flops(trial, config.llm, tokens), 0)
    if not isinstance(config, Config):
        weights = classes * min(rows * tokens, _MOST_TERMS)
        return Work(_OWN_MODEL_FLOPS if config.source else _TFIDF_FLOPS_A_WEIGHT * weights, 0)
    scored = sum(row_sets[part].size for part in row_sets.keys() - {"train", "pool"})
    pool = row_sets["pool"].size if "pool" in row_sets else 0
    return work_of_a_head(config, rows, scored, pool, tokens, classes)


def _answering_flops(trial: Trial, llm: Encoder, tokens: float) -> float:
    """A text is answered once, whatever parts it is in. A prompt's opening is read only once for them all."""
    values, shape = trial.setup.values, llm.architecture
    sizes = {part: row_set.size for part, row_set in trial.row_sets.items()}
    repeated = ("validation", HELD_OUT) if WHOLE_VALIDATION in sizes else ()
    texts = sum(sizes[part] for part in sizes.keys() - {"train", *repeated})
    answers = [1 + count_tokens(words[0]) for words in trial.source.labels.words]
    turn = tokens + sum(answers) / len(answers) + FRAME
    prompt = min((1 + min(values["examples"], sizes["train"])) * turn, values["prompt_tokens"])
    read = prompt + sum(answers) if shape.takes_trees else len(answers) * (prompt + sum(answers))
    # `flops` leaves out a gated layer's third matrix, and attention.
    a_token = llm.flops(1) + 2 * shape.layers * shape.hidden_size * (shape.inner_size + prompt)
    return texts * (read * a_token + 2 * sum(answers) * shape.hidden_size * shape.vocabulary)


def work_of_a_head(config: Config, rows: int, scored: int, pool: int, tokens: float, classes: int) -> Work:
    """`scored` counts validation and test rows. `tokens` is a text's mean, without the template."""
    settings, epochs = config.settings, config.settings.epochs
    rounds = settings.acquire_rounds
    rows += settings.acquire_labels
    if epochs:
        passes, steps = epochs, epochs * ceil(rows / settings.batch_size)
    else:
        passes, steps = (_EXACT_FIT_PASSES, _EXACT_FIT_STEPS) if config.uses_labels else (0, 0)
    scorings = epochs if settings.score_epochs or settings.select_epoch == "best" else 1
    # Validation rows, taken as half of `scored`, are the ones scored after each epoch.
    answered = scored * (scorings + 1) / 2 + rounds * pool
    head = head_parameters(config, classes)
    forward, backward, trained = _encoder_work(config, tokens)
    training = passes * rows * (6 * head + forward + backward)
    if config.traits.has_prototypes:
        width, unlabelled = sum(recipe.width for recipe in config.inputs), pool * settings.unlabelled
        anchors = min(rows + classes, KERNEL_ANCHORS)
        answering = 2 * (width * (width + anchors) + unlabelled * config.inputs[0].size)
        training = training * bool(epochs) + 2 * width**3 + (rows + unlabelled) * (answering + forward)
        forward += answering
    if config.traits.keeps("orth"):
        training += steps * 4 * config.count("directions") ** 2 * config.encoder.hidden_size
    indexed = 8 * config.count("eval_indices") * config.count("hidden_size") * (classes + 20)
    scoring = answered * (2 * head + forward) + scored * indexed * (1 + scorings / 20)
    if settings.train == "top":
        lower = config.encoder.layers - settings.top_layers
        scoring += config.encoder.flops((rows + scored) * tokens_of_a_row(config, tokens), lower)
    layers = 0 if config.is_light else config.encoder.layers
    updates = steps * (head + trained) if epochs else 0
    fits = 1 + rounds
    return Work(fits * training + scoring, fits * steps * (1 + layers), fits * updates)


def tokens_of_a_row(config: Config, tokens: float) -> float:
    """In all its templates, for a text of so many."""
    extra = 2 + config.settings.prompt_length + len(config.settings.prefix.split())
    return sum(min(tokens + len(r.template.split()) + extra, r.max_length) for r in config.inputs)


def head_parameters(config: Config, classes: int) -> int:
    width = sum(recipe.width for recipe in config.inputs)
    if config.method.cloze and config.settings.epochs:
        return width * (config.encoder.hidden_size + classes + 3 * config.count("directions"))
    networks = 2 * config.count("members") or (3 if config.count("index_size") else 1)
    return width * networks * config.count("hidden_size", classes)


def _encoder_work(config: Config, tokens: float) -> tuple[float, float, float]:
    """A row's forward and backward work, and the encoder's trained parameters."""
    if not config.trains_encoder:
        return 0.0, 0.0, 0.0
    settings = config.settings
    is_cached_below = settings.train == "top" and not settings.prompt_length
    layers = settings.top_layers if is_cached_below else config.encoder.layers
    forward = config.encoder.flops(tokens_of_a_row(config, tokens), layers)
    if settings.train in ("head", "lora"):
        return forward, forward, 0.0
    return forward, 2 * forward, config.encoder.flops(1, layers) / 2


def core_seconds(work: Work, fused: float = 1, flops: float = TYPICAL_CORE) -> float:
    """One trial's share of the time of a group of `fused`."""
    arithmetic = work.flops + work.updates * _UPDATE_FLOPS
    return _TRIAL_SECONDS + arithmetic / flops + work.steps * _STEP_SECONDS / fused


def gpu_seconds(work: Work, fused: float = 1, workers: float = 1) -> float:
    """One trial's share of a GPU's time. Its workers launch kernels side by side, but compute in turn."""
    steps = work.steps / fused
    computing = work.flops / GPU_FLOPS + work.updates * _GPU_UPDATE_SECONDS + steps * _GPU_STEP_SECONDS
    return max(computing, (_GPU_TRIAL_SECONDS + steps * _LAUNCH_SECONDS) / workers)


def encoding_flops(recipe: models.FeatureRecipe, texts: Sequence[str]) -> float:
    around = count_tokens(recipe.template)
    return recipe.flops(sum(min(count_tokens(text) + around, recipe.max_length) for text in texts))
