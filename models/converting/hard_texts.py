"""Texts on which a converted model is most likely to differ from its original."""

import json
import string

from models.encoders.vocabulary import Vocabulary

_ADDED_TOKENS = 6

TEXTS = (
    "a",
    "Is it so?",
    "  White space around it,\r\nand   inside\tit.\r \n",
    "\x1c\u3000Wide\u00a0spaces and a\x1fseparator\x85",
    "Pr\u030ci\u0301lis\u030c žluťoučký kůň, ΟΔΟΣ, İstanbul, 天气很好",
    '@name and /u/other-one wrote to a@b.cz: "it\'s 100% co\u00adol’s" 😀 ❤\ufe0f x_y ½',
    "...",
    "\u200b",
)


def edges() -> list[str]:
    """Each starts and ends with a character that may join the template's words in one token."""
    return [f"{edge}the day{edge}" for edge in (*string.punctuation, *"aZ7é…”天😀", "'s", "'")]


def with_special_tokens(vocabulary: Vocabulary) -> list[str]:
    return [f"a {token} b{token}c" for token in list(vocabulary.special_tokens.values())[:_ADDED_TOKENS]]


def with_added_tokens(vocabulary: Vocabulary) -> list[str]:
    """A tokenizer cuts a text at those, and normalises the pieces one by one."""
    added = [own["content"] for own in json.loads(vocabulary.to_json())["added_tokens"] if not own["special"]]
    return [f"a {token} b{token}c" for token in dict.fromkeys(added[:_ADDED_TOKENS] + added[-_ADDED_TOKENS:])]


def long_texts(max_length: int) -> list[str]:
    """Two are over any limit on tokens, and one is over the limit on characters with few tokens."""
    return [
        "so very " * max_length + "sad!",
        "we feel it, " * max_length,
        "a" + " " * 25 * max_length + "day",
    ]
