"""From the values that a user typed to a `Config`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from models.encoders.description import Encoder, describe
from models.errors import ModelError
from models.settings.common import ENCODER, METHOD, POOL_SIZE, SHARED, settings_of
from models.settings.config import Config
from models.settings.declaration import (
    FACTS,
    IMPLIED,
    READS_VALIDATION,
    Method,
    Setting,
    Traits,
    suggest,
)
from models.settings.in_context import completed
from models.settings.lookup import find_source, method_for_a_study
from models.settings.methods import IN_CONTEXT, METHODS
from models.settings.paths import named_paths
from models.settings.refusals import refuse_nonsense
from models.settings.whole import AnyConfig, WholeConfig, pretrained_in, refuse_for_whole
from models.user_code.source import Source

_HERE = Path()
_SHORTEST_AUTO = 128
"""Work goes by the tokens that texts have, so a lower `max_length` would save short ones nothing."""
_FULL: Mapping[str, str] = {"precision": "fp32", "feature_precision": "fp32"}
"""What `auto` means on a device with no half precision."""


def setting_names(methods: Iterable[str] = (), base: Path = _HERE) -> tuple[str, ...]:
    """The built-in settings and those of these methods. Each follows those that decide if it is read."""
    return tuple(dict.fromkeys(setting.name for setting in _declarations(_known(methods, base))))


def check_setting(name: str, value: Any, methods: Iterable[str] = (), base: Path = _HERE) -> Any:
    """The value in canonical, JSON-able form."""
    if name == METHOD.name:
        method_for_a_study(METHOD.check(value), base)
        return value
    known = _known(methods, base, [name])
    # Methods may declare one name differently; the user's come last in the list and are asked first.
    declarations = [setting for setting in reversed(_declarations(known)) if setting.name == name]
    if not declarations:
        names = dict.fromkeys(setting.name for setting in _declarations(known))
        raise ModelError(f"there is no setting {name!r}: {suggest(name, names)}")
    if name == "without" and not any(method.is_function for method in known):
        terms = dict.fromkeys([*(term for method in known for term in method.terms), "l2"])
        for term in declarations[0].check(value):
            if term not in terms:
                raise ModelError(f"without: no method has a loss term {term!r}: {suggest(term, terms)}")
    for setting in declarations:
        with suppress(ModelError):
            return setting.check(value)
    return declarations[0].check(value)


def reads(raw: Mapping[str, Any], base: Path = _HERE) -> frozenset[str]:
    """The settings that are read, given these values. One that is not valid counts as its default."""
    method, encoder = METHODS[METHOD.default], None
    with suppress(ModelError):
        name = METHOD.check(raw.get("method", METHOD.default))
        method = method_for_a_study(name, base, _stated(raw))
    if method.whole:
        return frozenset(_settle(Traits(method, None, {"method": name}), raw, _FULL, strict=False))
    with suppress(ModelError):
        encoder = describe(ENCODER.check(raw.get("encoder", ENCODER.default)), base)
    now = Traits(method, encoder, {"method": method.name, "encoder": None})
    return frozenset(_settle(now, raw, _FULL, strict=False))


def resolve(
    raw: Mapping[str, Any],
    *,
    base: Path = _HERE,
    gpu: bool = False,
    half: str | None = "usual",
    tokens: Callable[[Encoder], int] = lambda encoder: 1,
) -> AnyConfig:
    """Fills in defaults, leaves out what is not read, and refuses what makes no sense.

    Set those of `FACTS` that hold to true, such as `data.pair` and `data.number`.
    `half` is the half precision that the device does natively: "bf16", "fp16" or None. Left out, a GPU is
    taken to have bf16, and a CPU none. `tokens` gives the length of the texts that `max_length: auto` is to
    hold. Left out, they are taken to be short.
    """
    name = METHOD.check(raw.get("method", METHOD.default))
    source, method = find_source(name, base), method_for_a_study(name, base, _stated(raw))
    if method.whole:
        values = _settle(Traits(method, None, {"method": name}), raw, _FULL, strict=True)
        whole = _users(method, source, values, base) if source else WholeConfig(values)
        refuse_for_whole(whole, raw)
        return _with_llm(values, base, _automatic(gpu, half)) if name == IN_CONTEXT else whole
    typed = ENCODER.check(raw.get("encoder", ENCODER.default))
    encoder = describe(typed, base)
    now = Traits(method, encoder, {"method": name, "encoder": typed})
    values = _settle(now, raw, _automatic(gpu, half), strict=True)
    config = Config(values, encoder, source, named_paths(method, values, base) if source else ())
    refuse_nonsense(config)
    is_auto = raw.get("max_length", method.defaults.get("max_length", "auto")) == "auto"
    return _shortened(config, tokens) if is_auto else config


def _users(method: Method, source: Source, values: dict[str, Any], base: Path) -> WholeConfig:
    values |= {READS_VALIDATION: True} if "validation" in method.asks else {}
    folder = values.get("encoder")
    is_folder = isinstance(folder, str) and folder and (base / Path(folder).expanduser()).is_dir()
    pretrained = {"encoder": describe(str(folder), base)} if is_folder else {}
    paths = named_paths(method, values | dict.fromkeys(pretrained), base)
    return WholeConfig(values, source, pretrained, paths)


def _with_llm(values: dict[str, Any], base: Path, automatic: Mapping[str, str]) -> WholeConfig:
    def described(setting: str) -> Encoder:
        try:
            return describe(values[setting], base)
        except ModelError as error:
            raise ModelError(re.sub(r"^encoder\b", setting, str(error))) from error

    values |= {"precision": automatic["precision"]} if values["precision"] == "auto" else {}
    return completed(WholeConfig(values, None, pretrained_in(values, described)))


def _shortened(config: Config, tokens: Callable[[Encoder], int]) -> Config:
    """From the encoder's limit to what the texts need. Steps are wide, so that edited data keeps its ids."""
    limit, length = config.settings.max_length, _SHORTEST_AUTO
    needed = tokens(config.encoder) + limit - config.room
    while length < needed:
        length *= 2
    return replace(config.with_max_length(min(length, limit)), length_limit=limit)


def revise(config: Config, changes: Mapping[str, Any]) -> Config:
    """The same encoder and method with some settings changed, and what is read settled again."""
    kept = {name: config.values[name] for name in ("method", "encoder")}
    now = Traits(config.method, config.encoder, kept)
    revised = replace(config, values=_settle(now, {**config.values, **changes}, _FULL, strict=True))
    refuse_nonsense(revised)
    return revised


def _stated(raw: Mapping[str, Any]) -> list[str]:
    return [name for name in raw if name not in raw.get(IMPLIED, ())]


def _known(names: Iterable[str], base: Path, stated: Sequence[str] = ()) -> list[Method]:
    own = (method_for_a_study(name, base, stated) for name in names if ":" in str(name))
    return [*METHODS.values(), *own]


def _declarations(methods: list[Method]) -> list[Setting]:
    return [METHOD, ENCODER, *SHARED, *(s for method in methods for s in method.own_settings), POOL_SIZE]


def _automatic(gpu: bool, half: str | None) -> Mapping[str, str]:
    """What `auto` means for each precision."""
    if half == "usual":
        half = "bf16" if gpu else None
    if half is None:
        return _FULL
    # Features are cached with no check of their range, and fp16 can overflow.
    return {"precision": half if gpu else "fp32", "feature_precision": "bf16" if half == "bf16" else "fp32"}


def _settle(
    now: Traits, raw: Mapping[str, Any], automatic: Mapping[str, str], *, strict: bool
) -> dict[str, Any]:
    now.values.update({fact: True for fact in FACTS if raw.get(fact)})
    for setting in settings_of(now.method):
        if setting.when and not setting.when.holds(now):
            continue
        value = _default(setting, now)
        if setting.name in raw:
            try:
                value = setting.check(raw[setting.name])
            except ModelError:
                if strict:
                    raise
        now.values[setting.name] = (
            value if now.method.whole else _canonical(setting.name, value, now, automatic)
        )
    if now.sentence and now.encoder and (now.sentence.pools_prompt or not now.values["prefix"]):
        # Its defaults are taken. What is left may be a plain pooling, whose trials it then shares.
        now.values["pooling"] = now.encoder.sentence_pooling
    return now.values


def _default(setting: Setting, now: Traits) -> Any:
    for condition, value in setting.unless:
        if condition.holds(now):
            return value
    default = now.method.defaults.get(setting.name, setting.default)
    if setting.name == "max_length" and default != "auto":
        return min(default, _length_limit(now))
    if setting.name == "prefix" and now.sentence and not default:
        return now.sentence.prompt
    return default


def _length_limit(now: Traits) -> int:
    """A sentence encoder's own limit may be lower than its transformer's."""
    most = now.encoder.architecture.max_length if now.encoder else _SHORTEST_AUTO
    return min(most, now.sentence.max_length or most) if now.sentence else most


def _canonical(name: str, value: Any, now: Traits, automatic: Mapping[str, str]) -> Any:
    """Gives values that mean the same here one spelling, so that they share their trials."""
    if name == "without":
        return [term for term in value if term in now.terms]
    if name in automatic and value == "auto":
        return automatic[name]
    if name == "max_length" and value == "auto":
        return _length_limit(now)
    if name == "micro_batch_size" and value >= now.values.get("batch_size", 0):
        return 0
    if name == "pooling" and value == "auto":
        if now.encoder and now.encoder.sentence:
            return "sentence"
        if now.encoder and now.encoder.architecture.causal:
            return "mean"
        if not (now.method.prefers_mask or now.has_prototypes):
            return "first"
        return "mask" if now.encoder is None or now.encoder.has_language_head else "mean"
    return value
