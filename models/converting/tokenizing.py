"""The tokenizer of a converted model: it does as much of episweep's reading of a text as it can, exactly.

episweep tokenises a text together with the template's words beside it, since a token may span the two.
Those of the words that can never share a token with the text become fixed ids. The tokenizer adds the rest,
which works only if they are the same for every template and both sides of a pair. Otherwise the caller does.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenizers import Tokenizer, normalizers
from tokenizers.normalizers import Normalizer

from models.converting import hard_texts
from models.converting.preparing import Preparation, wrapping
from models.encoders.template import Segment, Template, load_template
from models.encoders.vocabulary import Vocabulary
from models.errors import ModelError
from models.settings.config import Config

_NEVER_TYPED = "\ufdd0\ufde7\ufdd9\ufdee"
"""Unicode keeps these code points for a program's internal use."""


class Around(NamedTuple):
    """The ids on either side of what the tokenizer gives for a text."""

    before: list[int]
    after: list[int]


class Piece(NamedTuple):
    content: list[int] | str
    """Fixed ids, or `A` or `B` for the first or second text."""
    segment: int = 0


@dataclass(frozen=True)
class Tokenization:
    tokenizer: Tokenizer
    """It reads special tokens as plain text, and does not yet frame, cut or pad."""
    templates: Sequence[Template]
    preparation: Preparation
    prepares: bool
    """The tokenizer does the `preparation`. Otherwise the caller must."""
    around: Sequence[Around] | None
    """For each of `segments`. None if the caller must put each one's words around the text."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self.templates[0].vocabulary

    @property
    def segments(self) -> list[Segment]:
        return [segment for template in self.templates for segment in template.segments]


def plan_tokenization(config: Config, cleans: bool, max_characters: int) -> Tokenization:
    """`cleans` and `max_characters` say how the data was read."""
    templates = [load_template(own, config.settings.prompt_length) for own in config.inputs]
    sentence = config.inputs[0].sentence
    lowercases = bool(sentence and sentence.lowercases)
    return _plan(
        templates,
        Preparation(max_characters, cleans, templates[0].most_characters, lowercases, config.is_paired),
    )


def _plan(templates: Sequence[Template], preparation: Preparation) -> Tokenization:
    """The first way that gives episweep's own ids on texts made to trip it up."""
    vocabulary, prepare = templates[0].vocabulary, preparation.function()
    segments = [segment for template in templates for segment in template.segments]
    texts = [*hard_texts.TEXTS, *hard_texts.edges(), *hard_texts.with_special_tokens(vocabulary)]
    texts = [text for text in (*texts, *hard_texts.with_added_tokens(vocabulary)) if prepare(text)]
    prepared = list(map(prepare, texts))
    wanted = [[vocabulary.ids(own.before + text + own.after) for text in prepared] for own in segments]
    tokenizer, spellings = _without_special_tokens(vocabulary), vocabulary.spellings()
    original = [tokenizer.normalizer] if tokenizer.normalizer is not None else []

    def tokenised(steps: list[Normalizer], given: Sequence[str]) -> list[list[int]]:
        nonlocal tokenizer
        tokenizer.normalizer = normalizers.Sequence([*steps, *original])
        if any(token.normalized for token in tokenizer.get_added_tokens_decoder().values()):
            # Their own spellings pass through the normalizer, but only when a file is loaded.
            tokenizer = Tokenizer.from_str(tokenizer.to_str())
        found = (tokenizer.encode(text, add_special_tokens=False).ids for text in given)
        return [[piece for number in ids for piece in spellings.get(number, [number])] for ids in found]

    for prepares in (True, False):
        for lead, tail in _shared_words(segments, vocabulary):
            steps = (preparation.normalizers() if prepares else []) + wrapping(lead, tail)
            if _blanks_a_token(tokenizer, steps):
                continue
            given = tokenised(steps, texts if prepares else prepared)
            around = [found for own in wanted if (found := _around(given, own))]
            if len(around) == len(segments):
                return Tokenization(tokenizer, templates, preparation, prepares, around)
    if tokenised([], prepared) != list(map(vocabulary.ids, prepared)):
        raise ModelError("the encoder's tokenizer cannot be written so that it reads special tokens as text")
    return Tokenization(tokenizer, templates, preparation, False, None)


def _blanks_a_token(tokenizer: Tokenizer, steps: list[Normalizer]) -> bool:
    """An added token, such as a run of spaces, that these turn into nothing would match everywhere."""
    normalized = normalizers.Sequence(steps).normalize_str
    added = tokenizer.get_added_tokens_decoder().values()
    return any(token.normalized and not normalized(token.content) for token in added)


def _without_special_tokens(vocabulary: Vocabulary) -> Tokenizer:
    """The library's switch for reading them as text is not kept in a file."""
    content: dict[str, Any] = json.loads(vocabulary.to_json())
    own_size = Tokenizer.from_str(vocabulary.to_json()).get_vocab_size(with_added_tokens=False)
    # Added tokens beyond the model's own are numbered in their order, so none of those can be left out.
    content["added_tokens"] = [
        token | {"content": _NEVER_TYPED + token["content"], "normalized": False}
        if token["special"]
        else token
        for token in content["added_tokens"]
        if not token["special"] or token["id"] >= own_size
    ]
    return Tokenizer.from_str(json.dumps(content))


def _shared_words(segments: Sequence[Segment], vocabulary: Vocabulary) -> Iterator[tuple[str, str]]:
    """What the tokenizer might put before and after the text on behalf of all segments, the least first."""
    splitter = json.loads(vocabulary.to_json())["pre_tokenizer"] or {}
    # BERT's tokenizer also starts a new token at every punctuation mark.
    gap = r"[\s!-/:-@\[-`{-~]" if splitter.get("type") == "BertPreTokenizer" else r"\s"

    def leads(before: str) -> set[str]:
        starts = [at for found in re.finditer(gap, before) for at in found.span()]
        return {before[at:] for at in (0, *starts[-4:])}

    def tails(after: str) -> set[str]:
        ends = [found.start() for found in re.finditer(gap, after)]
        return {after[:at] for at in (*ends[:2], len(after))}

    shared_leads = set.intersection(*(leads(segment.before) for segment in segments))
    shared_tails = set.intersection(*(tails(segment.after) for segment in segments))
    for tail in sorted(shared_tails, key=len):
        yield from ((lead, tail) for lead in sorted(shared_leads, key=len))


def _around(given: Sequence[list[int]], wanted: Sequence[list[int]]) -> Around | None:
    """The ids that turn each of `given` into its `wanted`, if the same ones do for all."""
    for start in range(len(wanted[0]) - len(given[0]) + 1):
        found = Around(wanted[0][:start], wanted[0][start + len(given[0]) :])
        if all(
            [*found.before, *one, *found.after] == other for one, other in zip(given, wanted, strict=True)
        ):
            return found
    return None


def framed(tokenizer: Tokenizer, single: Sequence[Piece], pair: Sequence[Piece]) -> Tokenizer:
    """A copy that lays out one text, or a pair, in these pieces."""
    fixed: dict[str, Any] = {}

    def written(piece: Piece) -> dict[str, Any]:
        if isinstance(piece.content, str):
            return {"Sequence": {"id": piece.content, "type_id": piece.segment}}
        name = " ".join(map(str, piece.content))
        tokens = [tokenizer.id_to_token(number) or _NEVER_TYPED for number in piece.content]
        fixed[name] = {"id": name, "ids": piece.content, "tokens": tokens}
        return {"SpecialToken": {"id": name, "type_id": piece.segment}}

    forms = {
        form: [written(piece) for piece in pieces if piece.content]
        for form, pieces in (("single", single), ("pair", pair))
    }
    processor = {"type": "TemplateProcessing", **forms, "special_tokens": fixed}
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"post_processor": processor}))
