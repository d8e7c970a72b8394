"""`Template` as operations on tensors, so that an ONNX graph cuts texts and puts them into templates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from models.converting.tokenizing import Around, Piece, Tokenization, framed
from models.encoders.template import Segment, Template

_NO_TOKEN = -1
_DIVIDER = 2**31 - 1
"""The id between the sides of a pair. It is no token's, since some tokenizers put nothing there."""


class Run(NamedTuple):
    """A stretch of every row. Both are [rows, places]."""

    ids: Tensor
    kept: Tensor

    def length(self) -> Tensor:
        return self.kept.long().sum(1, keepdim=True)

    def places(self) -> Tensor:
        """Of each kept id among those, from 1."""
        return self.kept.long().cumsum(1)


class Framed(NamedTuple):
    """The rows of the first template, then those of the next. Padding is on the right."""

    ids: Tensor
    """[templates × rows, tokens]. The learned prompt's vector k stands as -1 - k."""
    present: Tensor
    segments: Tensor | None
    is_sound: Tensor
    """[rows]: false where a model of pairs was given one text, or the reverse."""


def graph_tokenizer(tokenization: Tokenization, max_length: int) -> Tokenizer:
    """The one whose output `Frame` reads."""
    opening, closing = Piece(tokenization.vocabulary.opening), Piece(tokenization.vocabulary.closing)
    pair = [opening, Piece("A"), Piece([_DIVIDER]), Piece("B"), closing]
    tokenizer = framed(tokenization.tokenizer, [opening, Piece("A"), closing], pair)
    if not tokenization.preparation.is_paired:
        # How a pair is cut depends on the whole length of both sides.
        tokenizer.enable_truncation(max_length)
    special = tokenization.vocabulary.special_tokens
    pad = next((number for number, token in special.items() if "pad" in token.lower()), 0)
    tokenizer.enable_padding(pad_id=pad, pad_token=tokenizer.id_to_token(pad))
    return tokenizer


class Frame:
    def __init__(self, tokenization: Tokenization, max_length: int) -> None:
        self._tokenization, self._max_length = tokenization, max_length
        self._vocabulary = tokenization.vocabulary

    def __call__(self, input_ids: Tensor, attention_mask: Tensor) -> Framed:
        """Both are [rows, tokens], or [rows, segments, tokens] if the caller fills in the templates."""
        tokenization = self._tokenization
        texts, is_sound = self._texts(input_ids, attention_mask)
        around = tokenization.around or [Around([], [])] * len(texts)
        middles = map(self._middle, tokenization.segments, map(self._spelled, texts), around)
        each = [self._filled(template, middles) for template in tokenization.templates]
        ids, lengths, second = (torch.cat(parts) for parts in zip(*each, strict=True))
        places = torch.arange(lengths.max())[None]  # type: ignore[call-overload]
        present = places < lengths
        segments = None if tokenization.templates[0].lead is None else (places >= second).long()
        return Framed(torch.where(present, ids.index_select(1, places[0]), 0), present, segments, is_sound)

    def _texts(self, ids: Tensor, mask: Tensor) -> tuple[list[Run], Tensor]:
        """The text of each segment, and `is_sound`."""
        tokenization = self._tokenization
        if tokenization.around is None:
            texts = [self._inner(ids[:, at], mask[:, at]) for at in range(len(tokenization.segments))]
            return texts, self._dividers(texts[0]).length()[:, 0] == 0
        whole = self._inner(ids, mask)
        dividers = self._dividers(whole)
        sides = [
            Run(whole.ids, whole.kept & ~dividers.kept & (dividers.places() == side))
            for side in range(1 + tokenization.preparation.is_paired)
        ]
        texts = [sides[side] for template in tokenization.templates for side in template.sides]
        return texts, dividers.length()[:, 0] == len(sides) - 1

    def _dividers(self, run: Run) -> Run:
        return Run(run.ids, run.kept & (run.ids == _DIVIDER))

    def _inner(self, ids: Tensor, mask: Tensor) -> Run:
        """Without the tokenizer's frame."""
        # Empty texts may have no tokens at all, and ONNX's reductions need one.
        whole = Run(functional.pad(ids, (0, 1)), functional.pad(mask, (0, 1)) > 0)
        places, last = whole.places(), whole.length() - len(self._vocabulary.closing)
        return Run(whole.ids, whole.kept & (places > len(self._vocabulary.opening)) & (places <= last))

    def _spelled(self, text: Run) -> Run:
        """Special tokens that the tokenizer found in the text give way to their letters."""
        spellings = self._vocabulary.spellings()
        if not spellings:
            return text
        most = max(map(len, spellings.values()))
        ids = functional.pad(text.ids[..., None], (0, most - 1), value=_NO_TOKEN)
        for number, letters in spellings.items():
            padded = torch.tensor(letters + [_NO_TOKEN] * (most - len(letters)))
            ids = torch.where(text.ids[..., None] == number, padded, ids)
        return Run(ids.flatten(1), (text.kept[..., None] & (ids != _NO_TOKEN)).flatten(1))

    def _middle(self, segment: Segment, text: Run, around: Around) -> Run:
        """The text with the words beside it."""
        is_empty = text.length() == 0
        alone = _fixed(self._vocabulary.ids(segment.before + segment.after), is_empty)
        return _joined([*_fixed(around.before, ~is_empty), text, *_fixed(around.after, ~is_empty), *alone])

    def _filled(self, template: Template, middles: Iterator[Run]) -> tuple[Tensor, Tensor, Tensor]:
        """Ids of [rows, max_length + 1], their number, and the place where the second segment starts."""
        own = [next(middles) for _ in template.segments]
        needs = [middle.length() - each.beside for middle, each in zip(own, template.segments, strict=True)]
        always = torch.ones_like(needs[0], dtype=torch.bool)
        rooms = _shares(template.room, *needs) if needs[1:] else [torch.full_like(needs[0], template.room)]
        first, *other = map(_cut, template.segments, own, rooms)
        start = _joined([*_fixed(template.opening, always), first, *_fixed(template.between, always)])
        whole = _joined([start, *other, *_fixed(template.closing, always)])
        whole = _joined([whole, *_fixed([self._vocabulary.blank], whole.length() == 0)])
        # All that is not kept lands in the last column, which is never read.
        targets = torch.where(whole.kept, whole.places() - 1, self._max_length)
        ids = torch.zeros_like(needs[0]).repeat(1, self._max_length + 1).scatter(1, targets, whole.ids)
        return ids, whole.length(), start.length() - (template.lead or 0)


def _fixed(ids: Sequence[int], where: Tensor) -> list[Run]:
    """The same ids in the rows that `where`, of [rows, 1], marks."""
    if not ids:
        return []
    spread = torch.zeros_like(where, dtype=torch.int64) + torch.tensor([ids])
    return [Run(spread, where.repeat(1, len(ids)))]


def _joined(runs: Sequence[Run]) -> Run:
    return Run(*(torch.cat(parts, 1) for parts in zip(*runs, strict=True)))


def _cut(segment: Segment, middle: Run, room: Tensor) -> Run:
    """As `Segment.framed`."""
    most = room + segment.beside
    is_cut, always = middle.length() > most, torch.ones_like(room, dtype=torch.bool)
    kept = middle.kept & (~is_cut | (middle.places() <= most - len(segment.ending)))
    ending = [*_fixed(segment.ending, is_cut), *_fixed(segment.back, always)]
    return _joined([*_fixed(segment.front, always), Run(middle.ids, kept), *ending])


def _shares(room: int, first: Tensor, second: Tensor) -> list[Tensor]:
    shorter = torch.minimum(first, second).clamp(max=room // 2)
    of_first = torch.where(first > second, room - shorter, shorter)
    return [of_first, room - of_first]
