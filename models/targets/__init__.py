"""The kinds of target: one class, ordered classes, several labels or a number. Imports without torch."""

import json
from collections.abc import Mapping
from dataclasses import replace

from models.metrics.scored import LabelKind
from models.targets.number import Number
from models.targets.one import OneClass, Ordinal
from models.targets.several import SeveralLabels
from models.targets.target import Target

ONE_CLASS, SEVERAL_LABELS = OneClass(), SeveralLabels()
TARGETS: Mapping[str, Target] = {own.name: own for own in (ONE_CLASS, SEVERAL_LABELS, Ordinal(), Number())}


def described(target: LabelKind) -> str:
    """Stored beside answers, so that they can be scored by themselves."""
    return json.dumps([target.name, target.values])


def target_from(description: str | bytes | None, has_several: bool) -> Target:
    """The first release stored none."""
    if not description:
        return SEVERAL_LABELS if has_several else ONE_CLASS
    name, values = json.loads(description)
    return replace(TARGETS[name], values=tuple(values))
