"""The prompts of `in_context`: examples and a text, as a language model's tokens."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

from models.encoders.answering import tokens_in_common
from models.encoders.description import Encoder
from models.encoders.library import quietly
from models.encoders.template import CHARACTERS_PER_TOKEN, shares
from models.encoders.vocabulary import load_vocabulary
from models.errors import ModelError
from models.settings.in_context import class_names, opening
from models.settings.whole import WholeConfig
from models.types import Labels

Text = str | Sequence[str]
"""One, or a pair."""
_ANSWER = "EPISWEEPANSWER"
_DATE, _TODAY = re.compile(r"""strftime_now\(\s*["']([^"']*)["']\s*\)"""), datetime(2025, 1, 1)
"""Some chat templates tell the date, which must not change a result."""


class Dialogue:
    """Each example is a question and its answer. The text is the last question."""

    def __init__(self, config: WholeConfig, labels: Labels) -> None:
        self._llm, self._most = config.pretrained["llm"], config.values["max_length"]
        self._tokenizer, self._controls = _load_tokenizer(self._llm)
        self._opening = self._as_text(opening(config, labels).text)
        self._names = list(map(self._as_text, class_names(labels)))
        self.answers = self._answers()
        """Each class's tokens. They end in a marker, so none is the start of another."""
        self._room = config.values["prompt_tokens"] - max(map(len, self.answers))
        one, other = self.prompt("a", []), self.prompt("?", [])
        self.shared = one[: tokens_in_common(one, other)]
        """The tokens that prompts usually start with."""

    def prompt(self, text: Text, examples: Sequence[tuple[Text, int]]) -> list[int]:
        """`examples` are texts and classes, the nearest first. That one is written last and dropped last."""
        question = self._question(text)
        turns = [(self._question(own), self._names[label]) for own, label in examples]

        def keeping(count: int) -> list[int]:
            return self._ids(self._around_the_answer(turns[:count][::-1], question)[0].rstrip(" "))

        if len(ids := keeping(len(turns))) <= self._room:
            return ids
        too_many = bisect_left(range(len(turns)), True, key=lambda count: len(keeping(count)) > self._room)
        if not too_many:
            raise ModelError(
                f"the chat template of {self._llm.name!r} leaves a text no room; raise prompt_tokens, or "
                "lower max_length"
            )
        return keeping(too_many - 1)

    def _around_the_answer(self, turns: Sequence[tuple[str, str]], question: str) -> tuple[str, str]:
        """A template writes a finished answer, so it leaves no block of thoughts open before that."""
        turns = [*turns, (question, _ANSWER)]
        turns[0] = f"{self._opening}\n\n{turns[0][0]}", turns[0][1]
        if self._tokenizer.chat_template:
            written = self._as_chat(turns)
        else:
            written = "".join(f"{asked}\nClass: {answer}\n" for asked, answer in turns)
        return written.rpartition(_ANSWER)[::2]

    def _as_chat(self, turns: Sequence[tuple[str, str]]) -> str:
        messages = [
            {"role": role, "content": content}
            for turn in turns
            for role, content in zip(("user", "assistant"), turn, strict=True)
        ]
        try:
            template = self._tokenizer.get_chat_template()
            template = _DATE.sub(lambda call: repr(_TODAY.strftime(call[1])), template)
            written = self._tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, enable_thinking=False
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise ModelError(f"the chat template of {self._llm.name!r} fails: {error}") from error
        if _ANSWER not in written:
            raise ModelError(f"the chat template of {self._llm.name!r} does not write an assistant's answer")
        return str(written)

    def _answers(self) -> list[list[int]]:
        """Tokenised where they stand. Each ends with the turn's special token, or else with its line."""
        before, after = self._around_the_answer([], self._question("a"))
        control = self._controls.search(after)
        end = after[: control.start()] + control[1] if control else "\n"
        asked = before.rstrip(" ")
        start, answers = self._ids(asked), []
        for name in self._names:
            ids = self._ids(before + name + end)
            if ids[: len(start)] == start:
                answers.append(ids[len(start) :])
            else:  # One token would hold the prompt's end and the name's start.
                answers.append(self._plain(before[len(asked) :] + name + end).ids)
        return answers

    def _question(self, text: Text) -> str:
        """Each text is one line, so that none can pass for an example."""
        sides = [text] if isinstance(text, str) else text
        lines = [self._as_text(" ".join(side.split())[: CHARACTERS_PER_TOKEN * self._most]) for side in sides]
        if sum(len(line.encode()) for line in lines) > self._most:
            lines = self._cut(lines)
        titles = ("First text", "Second text") if lines[1:] else ("Text",)
        return "\n".join(f"{title}: {line}" for title, line in zip(titles, lines, strict=True))

    def _cut(self, lines: Sequence[str]) -> list[str]:
        spans = [self._plain(line).offsets for line in lines]
        rooms = shares(self._most, *map(len, spans)) if lines[1:] else [self._most]
        return [
            line[: own[room][0]].rstrip() if len(own) > room else line
            for line, own, room in zip(lines, spans, rooms, strict=True)
        ]

    def _as_text(self, text: str) -> str:
        """A space breaks up what would be read as a control token. A lone surrogate is no valid UTF-8."""
        return self._controls.sub(r"\g<0> ", text.encode(errors="replace").decode())

    def _plain(self, text: str) -> Any:
        return self._tokenizer.backend_tokenizer.encode(text, add_special_tokens=False)

    def _ids(self, text: str) -> list[int]:
        """A chat template writes the token that starts a text. None may end it."""
        if self._tokenizer.chat_template:
            return list(self._plain(text).ids)
        return [*load_vocabulary(self._llm).opening, *self._plain(text).ids]


@lru_cache(maxsize=4)
@quietly()
def _load_tokenizer(llm: Encoder) -> tuple[Any, re.Pattern[str]]:
    """And a pattern for the first character of a control token. Some, such as `<think>`, are not special."""
    tokenizer = AutoTokenizer.from_pretrained(llm.locate(weights=False), trust_remote_code=False)
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    added = tokenizer.added_tokens_decoder.values()
    controls = [own.content for own in added if own.content[1:] and (own.special or own.content[0] in "<[")]
    longest_first = "|".join(map(re.escape, sorted(controls, key=len, reverse=True))) or "(?!)"
    return tokenizer, re.compile(f"(?=({longest_first})).", re.DOTALL)
