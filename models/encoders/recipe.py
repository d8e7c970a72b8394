"""How a text becomes vectors. Imports without torch."""

import hashlib
import json
from dataclasses import dataclass, replace

from models.encoders.description import Encoder
from models.encoders.sentence import Sentence

LAYER_MEANS = 2

_VERSION = 4
"""Raised whenever the same recipe would give other numbers."""


@dataclass(frozen=True)
class FeatureRecipe:
    """All that decides a text's frozen features."""

    encoder: Encoder
    template: str
    max_length: int
    pooling: str
    """Any value of the setting but `auto`."""
    layer_means: bool = False
    """Two more vectors follow: the mean of all tokens before the first layer, and after the middle one."""
    precision: str = "fp32"
    """`fp32` or `bf16`: what the encoder computes in. Features are float32 either way."""
    prefix: str = ""

    @property
    def key(self) -> str:
        parts = vars(self) | {"encoder": self.encoder.identity(self.pooling), "version": _VERSION}
        parts |= {"code": self.encoder.remote_code, "global_attention": self.encoder.global_attention}
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    @property
    def reads(self) -> int:
        """How many vectors the last layer gives."""
        return self.template.count("{mask}") if self.pooling == "mask" else 1

    @property
    def views(self) -> int:
        """How many vectors a text gives."""
        return self.reads + LAYER_MEANS * self.layer_means

    @property
    def sentence(self) -> Sentence | None:
        """Set where the text is read as sentence-transformers reads it."""
        return self.encoder.sentence if self.pooling == "sentence" else None

    @property
    def size(self) -> int:
        """The length of each vector."""
        return self.encoder.size(self.pooling)

    @property
    def allows_layer_means(self) -> bool:
        """They can stand only beside a vector of their own length."""
        return self.size == self.encoder.hidden_size and not (self.sentence and len(self.sentence.modes) > 1)

    @property
    def width(self) -> int:
        """The length of a text's row of features: its vectors, side by side."""
        return self.views * self.size

    @property
    def widest(self) -> "FeatureRecipe":
        """The recipe that takes the same pass and gives the most. This one's features open its rows."""
        are_free = self.encoder.architecture.packed and self.allows_layer_means
        return replace(self, layer_means=True) if are_free else self

    def describe(self) -> str:
        named = {
            "mask": f'the mask of "{self.template}"',
            "first": "the first token",
            "last": "the last token",
        }
        read = named.get(self.pooling, f"{self.pooling} pooling") + " of a pair" * ("{pair}" in self.template)
        means = " and layer means" * self.layer_means
        after = f', after "{self.prefix}"' * bool(self.prefix)
        half = f", in {self.precision}" * (self.precision != "fp32")
        return f"{self.encoder.name}, {read}{means}{after}, up to {self.max_length} tokens{half}"

    def flops(self, tokens: float) -> float:
        """The work of encoding this many tokens."""
        return self.encoder.flops(tokens)
