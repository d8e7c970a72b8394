"""An encoder's tokenizer, in which a user's text can never become a special token."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tokenizers import Encoding, Tokenizer

from models.encoders.description import Encoder
from models.encoders.files import read_json
from models.errors import ModelError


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

    def split(self, texts: Sequence[str]) -> list[Encoding]:
        # One by one: the batch call starts threads of its own, beyond those that a trial was given.
        return [self._tokenizer.encode(text, add_special_tokens=False) for text in texts]

    def ids(self, text: str) -> list[int]:
        return self.as_text(self.split([text])[0].ids)

    def as_text(self, ids: list[int]) -> list[int]:
        """Spells out special tokens, which a SentencePiece vocabulary also finds inside plain text."""
        if self._special.keys().isdisjoint(ids):
            return ids
        spelled = []
        for number in ids:
            if number in self._special:
                spelled += [
                    piece for letter in self.split(list(self._special[number])) for piece in letter.ids
                ]
            else:
                spelled.append(number)
        return spelled

    def whole_word(self, number: int) -> str | None:
        """The word that this token spells by itself, if it does."""
        word = self._tokenizer.decode([number]).strip()
        return word if word.isalpha() and self.ids(f" {word}") == [number] else None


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
    return Vocabulary(tokenizer, mask["content"] if isinstance(mask, dict) else mask)


def _read_tokenizer(folder: Path, remote_code: bool) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code).backend_tokenizer
