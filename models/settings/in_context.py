"""What follows from the settings of `in_context`, and what it refuses. Imports without torch."""

from collections import Counter
from dataclasses import dataclass, replace

from models.encoders.description import Encoder
from models.encoders.recipe import FeatureRecipe
from models.encoders.vocabulary import load_vocabulary
from models.errors import ModelError
from models.settings.refusals import check_pooling
from models.settings.whole import AnyConfig, WholeConfig
from models.types import Labels

_RETRIEVED_BY = 512
"""The most tokens of a text that the encoder reads."""
FRAME = 16
"""About how many tokens a chat template puts around a text and its class."""


def completed(config: WholeConfig) -> WholeConfig:
    """With its lengths as they hold for its language model, so that equal prompts share their trials."""
    _check_pretrained(config)
    whole = min(config.values["prompt_tokens"], config.pretrained["llm"].architecture.context)
    text = whole // 4 if config.values["max_length"] == "auto" else config.values["max_length"]
    if text > whole // 2:
        raise ModelError(
            f"max_length is {text}, but a text may take only half of a prompt, which has {whole} tokens by "
            "`prompt_tokens` and the language model's context"
        )
    return replace(config, values={**config.values, "prompt_tokens": whole, "max_length": text})


def _check_pretrained(config: WholeConfig) -> None:
    llm = config.pretrained["llm"]
    if not llm.architecture.causal:
        raise ModelError(
            f"llm {llm.name!r} is no causal language model; name one such as Qwen, Llama or GPT-2"
        )
    for setting, own in config.pretrained.items():
        if own.remote_code:
            raise ModelError(f"{setting} {own.name!r} needs Python code of its own, and in_context runs none")
    if config.values["examples"]:
        check_pooling(retrieval(config))


def retrieval(config: WholeConfig) -> FeatureRecipe:
    """The vectors by which examples are near: a sentence encoder's own, and any other's mean."""
    encoder = config.pretrained["encoder"]
    sentence, template = encoder.sentence, "{text} {pair}" if config.is_paired else "{text}"
    length = min(encoder.architecture.max_length, (sentence and sentence.max_length) or _RETRIEVED_BY)
    if sentence is None:
        return FeatureRecipe(encoder, template, length, "mean")
    return FeatureRecipe(encoder, template, length, "sentence", prefix=sentence.prompt)


def class_names(labels: Labels) -> list[str]:
    """As the language model reads and answers them: each one's first label word, `card_arrival` as two."""
    names = [" ".join(words[0].replace("_", " ").split()) or words[0] for words in labels.words]
    for name in (name for name, count in Counter(names).items() if count > 1):
        alike = " and ".join(repr(own) for own, read in zip(labels.names, names, strict=True) if read == name)
        raise ModelError(f"in_context would call {alike} all {name!r}; give them other first label `words`")
    return names


@dataclass(frozen=True)
class Opening:
    """What every prompt starts with."""

    text: str
    lists_classes: bool


def opening(config: AnyConfig, labels: Labels) -> Opening:
    """The list of classes is left out if it would leave examples too little room."""
    llm, instruction, names = config.pretrained["llm"], config.values["instruction"], class_names(labels)
    room = config.values["prompt_tokens"] - config.values["max_length"]
    room -= FRAME + max(tokens_of(name, llm) for name in names)
    if tokens_of(instruction, llm) > room:
        raise ModelError(
            f"a prompt of {config.values['prompt_tokens']} tokens cannot hold `instruction`, a text of "
            f"max_length: {config.values['max_length']} and a class's name; shorten one, or raise "
            "prompt_tokens"
        )
    listed = "\n".join([f"{instruction} Answer with one of these classes:", *names])
    fits = tokens_of(listed, llm) <= 2 * room // 3
    return Opening(listed if fits else instruction, fits)


def examples_that_fit(config: AnyConfig, labels: Labels, tokens: float) -> int:
    """About how many a prompt has room for, where a text has so many tokens."""
    llm, names = config.pretrained["llm"], class_names(labels)
    turn = tokens + FRAME + tokens_of(" ".join(names), llm) / len(names)
    room = config.values["prompt_tokens"] - tokens_of(opening(config, labels).text, llm)
    return max(int(room / turn) - 1, 0)


def tokens_of(text: str, llm: Encoder) -> int:
    return len(load_vocabulary(llm).ids(text.encode(errors="replace").decode()))
