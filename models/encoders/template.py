"""Puts texts into a template, cutting the text and never the template. Imports without torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tokenizers.normalizers import Lowercase

from models.encoders.recipe import FeatureRecipe
from models.encoders.vocabulary import PairFrame, Vocabulary, load_vocabulary
from models.errors import ModelError
from models.types import PAIR_JOINER

CHARACTERS_PER_TOKEN = 24
"""Far above any language's mean, so the cut by characters only spares tokenising what would be dropped."""
_KEPT_BYTES, _BYTES_PER_TOKEN = 2**27, 40
_SLOT = re.compile(r"\{text\}|\{pair\}")


@dataclass(frozen=True)
class Pooling:
    """How one vector is made of all the states of a text."""

    modes: tuple[str, ...]
    """Their vectors stand side by side."""
    skipped: int = 0
    """The tokens at the start that are left out."""


MEAN = Pooling(("mean",))


@dataclass(frozen=True)
class Tokens:
    """One text in its template."""

    ids: tuple[int, ...]
    """The learned prompt's vector k stands as -1 - k."""
    reads: tuple[int, ...]
    """The positions whose vectors are read. Empty where all are pooled."""
    pooling: Pooling = MEAN
    second: int | None = None
    """The position at which a pair's second segment starts, if the tokenizer marks one."""


class Segment:
    """The part of a template around one text."""

    def __init__(self, template: str, prefix: str, vocabulary: Vocabulary) -> None:
        self.front: list[int] = []
        self.back: list[int] = []
        *stretches, last = template.split("{mask}")
        side = self.front
        # The mask stands for a word with the space before it.
        for place, stretch in enumerate([*(stretch.rstrip() for stretch in stretches), last]):
            if place and vocabulary.mask is not None:
                side.append(vocabulary.mask)
            lead = "" if place else prefix
            if _SLOT.search(stretch):
                before, self.after = _SLOT.split(stretch)
                self.before, side = lead + before, self.back
            else:
                side += vocabulary.ids(lead + stretch if stretch else lead.rstrip())
        self.ending = vocabulary.ids(self.after)
        self.beside = len(vocabulary.ids(self.before)) + len(self.ending)
        """The tokens of the words beside the text, which are tokenised with it as in one string."""

    def framed(self, middle: list[int], room: int) -> list[int]:
        """`room` is for the text's own tokens."""
        if len(middle) > room + self.beside:
            middle = middle[: room + self.beside - len(self.ending)] + self.ending
        return [*self.front, *middle, *self.back]


class Template:
    """A recipe's prefix and template, with `learned` prompt vectors in front of them.

    For pairs, the second segment starts where the later of the two texts does.
    """

    def __init__(self, recipe: FeatureRecipe, learned: int = 0) -> None:
        self.vocabulary = vocabulary = load_vocabulary(recipe.encoder)
        template, sentence = recipe.template, recipe.sentence
        if "{mask}" in template and vocabulary.mask is None:
            raise ModelError(f"the tokenizer of {recipe.encoder.name!r} has no mask token")
        if special := vocabulary.special_token_in(recipe.prefix):
            raise ModelError(
                f"prefix {recipe.prefix!r} holds the special token {special} of {recipe.encoder.name!r}, "
                "but a prefix is read as plain text; give one without it"
            )
        self._cased = Lowercase().normalize_str if sentence and sentence.lowercases else str
        prefix, slots = self._cased(recipe.prefix), list(_SLOT.finditer(template))
        self.sides = [int(slot[0] == "{pair}") for slot in slots]
        frame = PairFrame(vocabulary.opening, [], vocabulary.closing, None)
        opening, self.between, self.closing, self.lead = vocabulary.pair_frame() if slots[1:] else frame
        if len(slots) == 1:
            self.segments = [Segment(template, prefix, vocabulary)]
        else:
            first, second = template[: slots[1].start()].rstrip(), template[slots[1].start() :]
            self.segments = [Segment(first, prefix, vocabulary), Segment(second, "", vocabulary)]
        self.opening = [*opening, *range(-1, -1 - learned, -1)]
        self.length = len(self.opening) + len(self.between) + len(self.closing)
        """The tokens that it takes with no text."""
        self.length += sum(len(each.front) + each.beside + len(each.back) for each in self.segments)
        self.room = recipe.max_length - self.length
        self.surely_fitting = self.room - len(slots)
        """A text of up to this many bytes is not cut, since a token covers at least one."""
        self.most_characters = CHARACTERS_PER_TOKEN * recipe.max_length
        self.pooling = Pooling(sentence.modes if sentence else (recipe.pooling,))
        if sentence and prefix and not sentence.pools_prompt:
            # As sentence-transformers counts: the prefix framed by itself, less the token that closes it.
            framed = [*vocabulary.opening, *vocabulary.ids(prefix), *vocabulary.closing[:-1]]
            self.pooling = Pooling(sentence.modes, len(framed))

    def fill(self, texts: Sequence[str], threads: int = 1) -> list[Tokens]:
        return [self._frame(middles) for middles in self._split(texts, threads)]

    def cuts(self, text: str) -> bool:
        """Whether the text loses its end."""
        if len(text.encode(errors="replace")) <= self.surely_fitting:
            return False
        return self._spare(text) < 0 or len(text.strip()) > self.most_characters

    @cached_property
    def room_for_plain_text(self) -> int:
        """For tokens that were counted with no template. A space before the text may join its first word."""
        words = ["a"] * len(self.segments)
        return self._spare(PAIR_JOINER.join(words)) + len(self.vocabulary.ids(" ".join(words)))

    def _spare(self, text: str) -> int:
        [middles] = self._split([text], 1)
        return self.room + sum(segment.beside for segment in self.segments) - sum(map(len, middles))

    def _split(self, texts: Sequence[str], threads: int) -> list[tuple[list[int], ...]]:
        """For each text, the ids of each segment's middle."""
        middles = []
        for side, segment in zip(self.sides, self.segments, strict=True):
            own = (text.partition(PAIR_JOINER)[2 * side] for text in texts) if self.sides[1:] else texts
            # A lone surrogate is not valid UTF-8, and the tokenizer would refuse the whole text.
            cut = (text.strip()[: self.most_characters].encode(errors="replace").decode() for text in own)
            stretches = [segment.before + self._cased(text) + segment.after for text in cut]
            middles.append(self.vocabulary.split(stretches, threads))
        return list(zip(*middles, strict=True))

    def _frame(self, middles: Sequence[list[int]]) -> Tokens:
        second = None
        if len(middles) == 1:
            inner = self.segments[0].framed(middles[0], self.room)
        else:
            rooms = shares(
                self.room, *(len(ids) - own.beside for ids, own in zip(middles, self.segments, strict=True))
            )
            one, other = map(Segment.framed, self.segments, middles, rooms)
            inner = [*one, *self.between, *other]
            if self.lead is not None:
                second = len(self.opening) + len(one) + len(self.between) - self.lead
        ids = (*self.opening, *inner, *self.closing) or (self.vocabulary.blank,)
        match self.pooling.modes:
            case ("mask",):
                mask = self.vocabulary.mask
                return Tokens(ids, tuple(at for at, number in enumerate(ids) if number == mask), MEAN, second)
            case ("first",):
                return Tokens(ids, (min(self.pooling.skipped, len(ids) - 1),), MEAN, second)
            case ("last",):
                return Tokens(ids, (len(ids) - 1,), MEAN, second)
        return Tokens(ids, (), self.pooling, second)


def shares(room: int, first: int, second: int) -> tuple[int, int]:
    """The tokens that two texts may keep, as under the tokenizers library's `longest_first`."""
    shorter = min(first, second, room // 2)
    return (room - shorter, shorter) if first > second else (shorter, room - shorter)


@lru_cache(maxsize=256)
def load_template(recipe: FeatureRecipe, learned: int = 0) -> Template:
    return Template(recipe, learned)


class _Filled:
    """Texts in their templates, kept for the next trial of the process. When it is full it starts anew."""

    def __init__(self) -> None:
        self._known: dict[Template, dict[str, Tokens]] = {}
        self._held = 0

    def __call__(self, template: Template, texts: Sequence[str], threads: int = 1) -> list[Tokens]:
        known = self._known.setdefault(template, {})
        missing = [text for text in dict.fromkeys(texts) if text not in known]
        filled = template.fill(missing, threads)
        known.update(zip(missing, filled, strict=True))
        self._held += sum(_BYTES_PER_TOKEN * len(own.ids) for own in filled) + sum(map(len, missing))
        if self._held > _KEPT_BYTES:
            self._known, self._held = {}, 0
        return [known[text] for text in texts]


fill_once = _Filled()
