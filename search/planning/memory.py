"""How much memory trials need."""

import math
from dataclasses import dataclass

from models.encoders.description import Encoder
from models.limits import (
    GPU_TOKENS,
    LLM_TOKENS,
    LOWER_STATES,
    PADDING_STEP,
    PAIRS_KEPT,
    ROWS_SCORED,
    TREE_TOKENS,
)
from models.settings.config import KERNEL_ANCHORS, Config
from models.settings.whole import AnyConfig
from search.planning.work import head_parameters, tokens_of_a_row

_FLOAT = 4
_OWN_MODEL_BYTES = 6e9
"""Nothing tells what a user's whole model needs. It gets a base-size fine-tuning's share of a GPU."""
_TRAINED_BYTES = {True: 16, False: 20}
"""For a trained weight of a packed encoder, and of another: itself, Adam's moments, a gradient and a cast."""
_VOCABULARY = 64_000
"""Assumed. A larger one costs memory only once, since only the word vectors in use are trained."""
_COPIES_OF_PAIRS = 6
"""Of a row and an index, while their joint NLL is found."""
_ROW_STEP = 64
"""A lone trial's rows of texts have a width that is a multiple of this."""
_MARGIN = 1.25
"""For the gaps that torch's allocator leaves. The few large buffers of trained weights leave none."""


@dataclass(frozen=True)
class Memory:
    """In bytes, for trials of one shape."""

    shared: float
    """Needed once, however many are fused."""
    each: float
    host: float = 0.0
    """What each keeps in the machine's own memory: its best epoch."""

    def of(self, trials: int) -> float:
        return self.shared + trials * self.each

    def trials_in(self, room: float, host_room: float = math.inf) -> int:
        """How many fit, but never none: only trying shows that a single trial does not."""
        on_host = host_room / self.host if self.host else math.inf
        return max(int(min((room - self.shared) / self.each, on_host)), 1)


def weight_bytes(encoder: Encoder) -> float:
    """What a process holds for as long as it has the encoder loaded."""
    return _FLOAT * (encoder.flops(1) / 2 + _VOCABULARY * encoder.hidden_size)


def llm_bytes(config: AnyConfig) -> float:
    """What a process holds of the trial's language model, if it has one. It keeps only one at a time."""
    if config.llm is None:
        return 0.0
    shape = config.llm.architecture
    layer = shape.hidden_size * (4 * shape.hidden_size + 3 * (shape.experts_size or shape.inner_size))
    return _bytes_of_a_number(config) * (shape.layers * layer + 2 * shape.vocabulary * shape.hidden_size)


def _answering_bytes(config: AnyConfig, llm: Encoder, rows: int) -> float:
    """A pass of the language model: its cache, one layer's activations and the logits. Or else retrieval."""
    shape, tokens = llm.architecture, max(LLM_TOKENS, config.values["prompt_tokens"] + TREE_TOKENS)
    a_token = (2 * shape.layers + 4) * shape.hidden_size + 3 * shape.inner_size + shape.vocabulary
    answering = _bytes_of_a_number(config) * tokens * a_token + 2 * _FLOAT * TREE_TOKENS * shape.vocabulary
    if encoder := config.pretrained.get("encoder"):
        return max(_MARGIN * answering, encoding_bytes(encoder)) + _FLOAT * rows * encoder.size("sentence")
    return _MARGIN * answering


def _bytes_of_a_number(config: AnyConfig) -> int:
    return _FLOAT if config.settings.precision == "fp32" else 2


def encoding_bytes(encoder: Encoder) -> float:
    """What a pass without gradients needs beside the weights."""
    return _MARGIN * _FLOAT * GPU_TOKENS * (4 * encoder.hidden_size + 2 * encoder.architecture.inner_size)


def trial_memory(
    config: AnyConfig,
    classes: int,
    own_rows: int,
    shared_rows: int,
    tokens: float,
    mean_tokens: float | None = None,
    training_rows: int = 0,
) -> Memory:
    """Beside the pretrained weights. `tokens` is the length of a long text, without the template.

    `shared_rows` are those that every seed reads, such as the test rows. Without `mean_tokens`, every
    text is long.
    """
    if config.llm:
        return Memory(0.0, _answering_bytes(config, config.llm, training_rows))
    if not isinstance(config, Config):
        return Memory(0.0, 1.0 if config.is_light else _OWN_MODEL_BYTES)
    settings, encoder = config.settings, config.encoder
    mean_tokens = mean_tokens or tokens
    row = _FLOAT * sum(recipe.width for recipe in config.inputs)
    # A head standardises its features, and scoring keeps each row's `h`.
    each: float = row * (3 * own_rows + 2 * shared_rows)
    indices = config.count("eval_indices", 1)
    each += _FLOAT * ROWS_SCORED * (4 * encoder.hidden_size + indices * classes)
    each += _FLOAT * _COPIES_OF_PAIRS * min(indices * (own_rows + shared_rows), PAIRS_KEPT)
    shared = float(row * shared_rows)
    if config.traits.has_prototypes:
        # The covariance and its factors; the kernel's matrices, in double precision; distances to the pool.
        anchors = min(own_rows + shared_rows + classes, KERNEL_ANCHORS)
        shared += 5 * row**2 / _FLOAT + _FLOAT * (8 * anchors**2 + ROWS_SCORED * (own_rows + shared_rows))
    if config.trains_encoder:
        each += _kept_for_backward(config, tokens, mean_tokens)
        shared += encoding_bytes(encoder)
        if settings.train == "top":
            states = _FLOAT * encoder.hidden_size * tokens_of_a_row(config, tokens)
            each += min(states * own_rows, LOWER_STATES)
            shared += min(states * shared_rows, LOWER_STATES)
    trained = head_parameters(config, classes) + _trained_weights(config, training_rows * mean_tokens)
    return Memory(
        # The update takes one trial's gradient at a time in full precision.
        shared=_MARGIN * shared + _FLOAT * trained,
        each=_MARGIN * each + _TRAINED_BYTES[encoder.architecture.packed] * trained,
        host=_FLOAT * trained if settings.select_epoch == "best" else 0.0,
    )


def _trained_weights(config: Config, read: float) -> float:
    """Of the encoder. `read` counts the tokens of all the training texts."""
    settings, encoder = config.settings, config.encoder
    distinct = min(read, 15 * read**0.6, _VOCABULARY)  # Heaps' law.
    return {
        "all": encoder.flops(1) / 2 + (distinct + encoder.architecture.max_length) * encoder.hidden_size,
        "top": encoder.flops(1, settings.top_layers) / 2,
        "lora": 12 * encoder.layers * encoder.hidden_size * settings.lora_rank,
    }.get(settings.train, 0)


def _kept_for_backward(config: Config, tokens: float, mean_tokens: float) -> float:
    """The activations of one batch."""
    settings, encoder = config.settings, config.encoder
    size, shape = encoder.hidden_size, encoder.architecture
    layers = encoder.layers if config.traits.learns_prompt else settings.top_layers or encoder.layers
    rows = settings.micro_batch_size or settings.batch_size
    # Where texts are not packed, all take the places of the longest.
    lengths = (tokens, min(mean_tokens, tokens) if shape.packed else tokens)
    long, usual = (tokens_of_a_row(config, each) / len(config.inputs) for each in lengths)
    width, places = _laid_out(rows * len(config.inputs), long, usual)
    is_full = settings.precision == "fp32"
    # Under autocast the norms' inputs stay in full precision.
    kept = (_FLOAT if is_full else 2.75) * (10 * size + 2 * shape.inner_size + 2 * shape.heads * width)
    if settings.train != "head":
        # Dropout masks are drawn for all layers at once, and then copied to where their tokens lie.
        kept += 1.5 * (_FLOAT if is_full else 2) * (2 * size + shape.heads * width)
    return layers * places * kept


def _laid_out(texts: int, long: float, usual: float) -> tuple[int, int]:
    """The width of a batch's rows, and the places in them all, if half its texts are long.

    A filler costs as much as a token.
    """
    padded = [PADDING_STEP * math.ceil(tokens / PADDING_STEP) for tokens in (long, usual)]
    width = _ROW_STEP * math.ceil(padded[0] / _ROW_STEP)
    return width, width * math.ceil(sum(texts / 2 / (width // each) for each in padded))
