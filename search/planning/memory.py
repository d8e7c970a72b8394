"""How much memory trials need on their device: a generous estimate."""

import math
from dataclasses import dataclass

from models.encoders.description import Encoder
from models.settings.config import KERNEL_ANCHORS, Config
from models.settings.whole import AnyConfig
from search.planning.work import head_parameters, tokens_of_a_row

_FLOAT = 4
_OWN_MODEL_BYTES = 6e9
"""Nothing tells what a user's whole model needs. It gets a base-size fine-tuning's share of a GPU."""
_COPIES_IN_TRAINING = 6
"""Of a trained parameter: itself, its gradient, Adam's two moments, a cast, and the best epoch's."""
_VOCABULARY = 64_000
"""Assumed. A larger one costs memory only once, since its unused rows get no optimiser state."""
_TOKENS_SCORED = 16_384
"""In one pass without gradients, which holds a single layer's activations."""
_ROWS_SCORED = 1024
_PAIRS_KEPT, _COPIES_OF_PAIRS = 2**21, 6
"""Of a row and an index, while their joint NLL is found."""
_ROW_STEP, _PADDING_STEP = 64, 16
"""A GPU's rows of texts have a width that is a multiple of the first, and padded texts one of the second."""
_LOWER_STATES = 5 * 2**28
"""The most that `train: top` keeps of the frozen layers' states."""
_MARGIN = 1.25
"""For the gaps that torch's allocator leaves."""


@dataclass(frozen=True)
class Memory:
    """In bytes, for trials of one shape."""

    shared: float
    """Needed once, however many are fused."""
    each: float

    def of(self, trials: int) -> float:
        return self.shared + trials * self.each

    def trials_in(self, room: float) -> int:
        """How many fit, but never none: only trying shows that a single trial does not."""
        return max(int((room - self.shared) / self.each), 1)


def weight_bytes(encoder: Encoder) -> float:
    """What a process holds for as long as it has the encoder loaded."""
    return _FLOAT * (encoder.flops(1) / 2 + _VOCABULARY * encoder.hidden_size)


def encoding_bytes(encoder: Encoder) -> float:
    """What a pass without gradients needs beside the weights."""
    return _MARGIN * _FLOAT * _TOKENS_SCORED * (4 * encoder.hidden_size + 2 * encoder.architecture.inner_size)


def trial_memory(config: AnyConfig, classes: int, own_rows: int, shared_rows: int, tokens: float) -> Memory:
    """Beside the pretrained weights. `tokens` is the length of a long text, without the template.

    `shared_rows` are those that every seed reads, such as the test rows.
    """
    if not isinstance(config, Config):
        return Memory(0.0, 1.0 if config.is_light else _OWN_MODEL_BYTES)
    settings, encoder = config.settings, config.encoder
    row = _FLOAT * sum(recipe.width for recipe in config.inputs)
    # A head standardises its features, and scoring keeps each row's `h`.
    each: float = row * (3 * own_rows + 2 * shared_rows)
    each += _FLOAT * _COPIES_IN_TRAINING * head_parameters(config, classes)
    indices = config.count("eval_indices", 1)
    each += _FLOAT * _ROWS_SCORED * (4 * encoder.hidden_size + indices * classes)
    each += _FLOAT * _COPIES_OF_PAIRS * min(indices * (own_rows + shared_rows), _PAIRS_KEPT)
    if config.situation.has_prototypes:
        # The covariance and its factors; the kernel's matrices, in double precision; distances to the pool.
        anchors = min(own_rows + shared_rows + classes, KERNEL_ANCHORS)
        each += 5 * row**2 / _FLOAT + _FLOAT * (8 * anchors**2 + _ROWS_SCORED * (own_rows + shared_rows))
    shared = float(row * shared_rows)
    if config.trains_encoder:
        each += _training_bytes(config, tokens_of_a_row(config, tokens))
        shared += encoding_bytes(encoder)
        if settings.train == "top":
            states = _FLOAT * encoder.hidden_size * tokens_of_a_row(config, tokens) * (own_rows + shared_rows)
            shared += min(states, _LOWER_STATES)
    return Memory(_MARGIN * shared, _MARGIN * each)


def _training_bytes(config: Config, tokens: float) -> float:
    """The encoder's trained parameters, and the activations that one batch keeps for the backward pass."""
    settings, encoder = config.settings, config.encoder
    size, shape = encoder.hidden_size, encoder.architecture
    top = settings.top_layers or encoder.layers
    trained = {
        "all": encoder.flops(1) / 2 + _VOCABULARY * size / 3,
        "top": encoder.flops(1, top) / 2,
        "lora": 12 * encoder.layers * size * settings.lora_rank,
    }.get(settings.train, 0)
    layers = encoder.layers if config.situation.learns_prompt else top
    rows = settings.micro_batch_size or settings.batch_size
    width, places = _laid_out(rows * len(config.inputs), tokens / len(config.inputs))
    is_full = settings.precision == "fp32"
    # Under autocast the norms' inputs stay in full precision.
    kept = (_FLOAT if is_full else 2.75) * (10 * size + 2 * shape.inner_size + 2 * shape.heads * width)
    if settings.train == "lora":
        # Its dropout masks are drawn as bytes, for all layers at once, and kept in the products' precision.
        kept += (1 + (_FLOAT if is_full else 2)) * (2 * size + shape.heads * width)
    return _FLOAT * _COPIES_IN_TRAINING * trained + layers * places * kept


def _laid_out(texts: int, tokens: float) -> tuple[int, int]:
    """The width of a batch's rows, and the places in them all. A filler costs as much as a token."""
    padded = _PADDING_STEP * math.ceil(tokens / _PADDING_STEP)
    width = _ROW_STEP * math.ceil(padded / _ROW_STEP)
    return width, width * math.ceil(texts / (width // padded))
