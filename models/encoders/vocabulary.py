"""An encoder's tokenizer, in which a user's text can never become a special token."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer

from models.encoders.description import Encoder
from models.encoders.files import read_json
from models.errors import ModelError

_BATCH = 128
_SWITCH, _SWITCH_LOCK = "TOKENIZERS_PARALLELISM", threading.Lock()


class PairFrame(NamedTuple):
    """The ids that the tokenizer puts around two texts."""

    opening: list[int]
    between: list[int]
    closing: list[int]
    lead: int | None
    """How many of those between belong to the second segment. None if the tokenizer marks no segments."""


class Vocabulary:
    """Turns plain text into token ids, and knows the ids that frame and mask a text."""

    def __init__(self, tokenizer: Tokenizer, mask_token: str | None) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special = {
            number: token.content
            for number, token in added.items()
            if token.special and "unk" not in token.content.lower()
        }
        masks = [tokenizer.token_to_id(token) for token in (mask_token, "<mask>", "[MASK]") if token]
        self.mask: int | None = next((number for number in masks if number is not None), None)
        framed = tokenizer.encode("a")
        inside = [place for place, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self.opening: list[int] = framed.ids[: inside[0]]
        self.closing: list[int] = framed.ids[inside[-1] + 1 :]
        self._paired = tokenizer.encode("a", "a")
        self.blank: int = (self.ids(" ") or [min(self._special, default=0)])[0]
        """Stands for an empty text where no tokens frame it."""

    def to_json(self) -> str:
        """The tokenizer as a file holds it. That form does find special tokens in a text."""
        return self._tokenizer.to_str()

    def spellings(self) -> dict[int, list[int]]:
        """The special tokens that the tokenizer finds in plain text, and the ids that replace each."""
        found = [number for number, token in self._special.items() if number in self._raw_ids(token)]
        return {number: self._as_text([number]) for number in found}

    @property
    def special_tokens(self) -> dict[int, str]:
        return dict(self._special)

    def pair_frame(self) -> PairFrame:
        ids, kinds = self._paired.ids, self._paired.type_ids
        first, second = (
            [at for at, own in enumerate(self._paired.sequence_ids) if own == side] for side in (0, 1)
        )
        between = slice(first[-1] + 1, second[0])
        lead = kinds[between].count(1) if kinds[second[0]] == 1 else None
        return PairFrame(ids[: first[0]], ids[between], ids[second[-1] + 1 :], lead)

    def special_token_in(self, text: str) -> str | None:
        return next((token for token in self._special.values() if token in text), None)

    def split(self, texts: Sequence[str], threads: int = 1) -> list[list[int]]:
        """Each text's ids, found in batches on at most this many threads."""
        batches = [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
        with _no_threads_of_its_own():
            if threads == 1 or len(batches) <= 1:
                found = list(map(self._split_batch, batches))
            else:
                with ThreadPoolExecutor(threads) as pool:
                    found = list(pool.map(self._split_batch, batches))
        return [self._as_text(ids) for batch in found for ids in batch]

    def _split_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [text.ids for text in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _raw_ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def ids(self, text: str) -> list[int]:
        return self._as_text(self._raw_ids(text))

    def _as_text(self, ids: list[int]) -> list[int]:
        """Spells out special tokens, which a SentencePiece vocabulary also finds inside plain text."""
        if self._special.keys().isdisjoint(ids):
            return ids
        spelled = []
        for number in ids:
            if number in self._special:
                spelled += [piece for letter in self._special[number] for piece in self._raw_ids(letter)]
            else:
                spelled.append(number)
        return spelled

    def whole_word(self, number: int) -> str | None:
        """The word that this token spells by itself, if it does."""
        word = self._tokenizer.decode([number]).strip()
        return word if word.isalpha() and self.ids(f" {word}") == [number] else None


@contextmanager
def _no_threads_of_its_own() -> Iterator[None]:
    """The library would take every core, whatever share of them this process was given.

    Its only switch is a variable, which is put back so that the caller's own use does not change.
    """
    with _SWITCH_LOCK:
        before = os.environ.get(_SWITCH)
        os.environ[_SWITCH] = "false"
        try:
            yield
        finally:
            if before is None:
                del os.environ[_SWITCH]
            else:
                os.environ[_SWITCH] = before


@lru_cache(maxsize=8)
def load_vocabulary(encoder: Encoder) -> Vocabulary:
    folder = encoder.locate(weights=False)
    declared = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    mask = declared.get("mask_token")
    try:
        tokenizer = _read_tokenizer(folder, encoder.remote_code)
    # The tokenizers library raises bare Exceptions.
    except Exception as error:
        raise ModelError(f"the tokenizer of {encoder.name!r} cannot be read: {error}") from error
    encoder.check_unchanged()
    return Vocabulary(tokenizer, mask["content"] if isinstance(mask, dict) else mask)


def _read_tokenizer(folder: Path, remote_code: bool) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"{type(tokenizer).__name__} has no version for the tokenizers library")
    return tokenizer.backend_tokenizer
