"""What is done to a text before it is tokenised, as a tokenizer's normalizers and as lines of Python.

It repeats `data_prep.cleaning` and `Template` for programs that have neither. Every export is checked
against those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenizers import Regex, normalizers
from tokenizers.normalizers import Normalizer

from models.saved.card import CLEANING

_SPACE = r"[\s\x1c-\x1f]"
"""What Python's `strip` removes."""
_WORD = r"\p{L}\p{N}_"
_SELECTORS = r"\x{180b}-\x{180d}\x{180f}\x{fe00}-\x{fe0f}\x{e0100}-\x{e01ef}"
_MOST_REPEATS = 100_000
"""The highest count that the tokenizers library takes in a regular expression."""

_CLEAN = r"""def letter(character):
    category = unicodedata.category(character)
    if character in "'’" or category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    return character if category[0] == "L" or category in ("Mn", "Mc") else " "


def clean(text):
    text = re.sub(r"(?<![\w@])@\w+|(?<![\w/])/?u/[\w-]+", " ", text)
    return " ".join("".join(map(letter, text)).split())


"""


class _Step(NamedTuple):
    python: str
    normalizers: list[Normalizer]


def _replace(pattern: str, by: str = "") -> Normalizer:
    return normalizers.Replace(Regex(pattern), by)


def _strip() -> Normalizer:
    """It leaves a text of white space alone: some encoders have such tokens, which must not become empty."""
    other = _SPACE.replace("[", "[^", 1)
    return _replace(rf"\A{_SPACE}+(?={other})|(?<={other}){_SPACE}+\z")


def _cut(characters: int) -> Normalizer:
    blocks, rest = divmod(characters, _MOST_REPEATS)
    return _replace(r"\A" + rf"[\s\S]{{{_MOST_REPEATS}}}" * blocks + rf"[\s\S]{{{rest}}}\K[\s\S]+")


def wrapping(lead: str, tail: str) -> list[Normalizer]:
    """Puts these around any text but an empty one."""
    return [normalizers.Prepend(lead)] * bool(lead) + [_replace(r"(?<=[\s\S])\z", tail)] * bool(tail)


@dataclass(frozen=True)
class Preparation:
    max_characters: int
    """The data's limit, which counts before cleaning."""
    cleans: bool
    most_characters: int
    """The template's limit, which counts after it."""
    lowercases: bool
    is_paired: bool

    def _steps(self) -> list[_Step]:
        steps = [
            _Step(r're.sub(r"\r\n?", "\n", text.strip())', [_strip(), _replace(r"\r\n?", "\n")]),
            _Step('unicodedata.normalize("NFC", text)', [normalizers.NFC()]),
        ]
        if self.cleans or self.max_characters <= self.most_characters:
            steps += [_Step(f"text[:{self.max_characters}].rstrip()", [_cut(self.max_characters), _strip()])]
        if self.is_paired:
            steps += [_Step(r'text.replace("\x1f", " ")', [_replace(r"\x1f", " ")])]
        if self.cleans:
            mentions = _replace(rf"(?<![{_WORD}@])@[{_WORD}]+|(?<![{_WORD}/])/?u/[{_WORD}-]+", " ")
            inside_words = _replace(rf"['’\p{{Cf}}{_SELECTORS}]")
            others = _replace(r"[^\p{L}\p{Mn}\p{Mc}]+", " ")
            steps += [_Step("clean(text)", [mentions, inside_words, others, _strip()])]
        steps += [_Step(f"text[:{self.most_characters}]", [_cut(self.most_characters)])]
        if self.lowercases:
            # `str.lower` would give a word's last sigma another form than the tokenizers library does.
            steps += [_Step('"".join(map(str.lower, text))', [normalizers.Lowercase()])]
        return steps

    def normalizers(self) -> list[Normalizer]:
        return [normalizer for step in self._steps() for normalizer in step.normalizers]

    def source(self) -> str:
        """Defines `prepare(text)`, given the modules `re` and `unicodedata`."""
        *steps, last = (step.python for step in self._steps())
        body = [*(f"    text = {step}" for step in steps), f"    return {last}"]
        return _CLEAN * self.cleans + "\n".join(["def prepare(text):", *body])

    def function(self) -> Callable[[str], str]:
        names: dict[str, Any] = {}
        exec(f"import re, unicodedata\n{self.source()}", names)
        return names["prepare"]

    def describe(self) -> str:
        cleaned = f" They were also cleaned: {CLEANING}." * self.cleans
        return (
            "Its training texts were stripped of the white space around them, and given Unix line ends and "
            f"composed accents (NFC).{cleaned}{' They were put in lower case.' * self.lowercases}"
        )
