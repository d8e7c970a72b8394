"""Puts texts into a template, cutting the text and never the template. Imports without torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tokenizers import Encoding

from models.encoders.recipe import FeatureRecipe
from models.encoders.vocabulary import load_vocabulary
from models.errors import ModelError

_CHARACTERS_PER_TOKEN = 24
"""Far above any language's mean, so the cut by characters only spares tokenising what would be dropped."""


@dataclass(frozen=True)
class Tokens:
    """One text in its template."""

    ids: tuple[int, ...]
    """The learned prompt's vector k stands as -1 - k."""
    reads: tuple[int, ...]
    """The positions whose vectors are read. Empty for the mean of all."""


class Template:
    """A recipe's template, with `learned` prompt vectors in front of it."""

    def __init__(self, recipe: FeatureRecipe, learned: int = 0) -> None:
        self._recipe = recipe
        self._vocabulary = vocabulary = load_vocabulary(recipe.encoder)
        *stretches, last = recipe.template.split("{mask}")
        if stretches and vocabulary.mask is None:
            raise ModelError(f"the tokenizer of {recipe.encoder.name!r} has no mask token")
        # The mask stands for a word with the space before it.
        stretches = [*(stretch.rstrip() for stretch in stretches), last]
        self._front = [*vocabulary.opening, *range(-1, -1 - learned, -1)]
        self._back: list[int] = []
        side = self._front
        for place, stretch in enumerate(stretches):
            if place and vocabulary.mask is not None:
                side.append(vocabulary.mask)
            if "{text}" in stretch:
                self._before, self._after = stretch.split("{text}")
                side = self._back
            else:
                side += vocabulary.ids(stretch)
        self._back += vocabulary.closing
        self._room = recipe.max_length - len(self._front) - len(self._back)
        self._ending = vocabulary.ids(self._after)
        self.length = recipe.max_length - self._room + len(vocabulary.ids(self._before)) + len(self._ending)
        """The tokens that it takes with no text."""

    def fill(self, texts: Sequence[str]) -> list[Tokens]:
        limit = _CHARACTERS_PER_TOKEN * self._recipe.max_length
        # A lone surrogate is not valid UTF-8, and the tokenizer would refuse the whole text.
        cut = (text.strip()[:limit].encode(errors="replace").decode() for text in texts)
        # The words beside the text are tokenised with it, as they would be in one string.
        return [self._frame(self._vocabulary.split([self._before + text + self._after])[0]) for text in cut]

    def _frame(self, stretch: Encoding) -> Tokens:
        middle = self._vocabulary.as_text(stretch.ids)
        if len(middle) > self._room:
            middle = middle[: self._room - len(self._ending)] + self._ending
        ids = (*self._front, *middle, *self._back)
        if self._recipe.pooling == "mask":
            mask = self._vocabulary.mask
            return Tokens(ids, tuple(place for place, number in enumerate(ids) if number == mask))
        return Tokens(ids, (0,) if self._recipe.pooling == "first" else ())


@lru_cache(maxsize=256)
def load_template(recipe: FeatureRecipe, learned: int = 0) -> Template:
    return Template(recipe, learned)
