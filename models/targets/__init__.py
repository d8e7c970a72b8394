"""The kinds of target: one class for each row, or any number of labels. Imports without torch."""

from models.targets.one import OneClass
from models.targets.several import SeveralLabels
from models.targets.target import Target

ONE_CLASS, SEVERAL_LABELS = OneClass(), SeveralLabels()


def target_of(has_several: bool) -> Target:
    return SEVERAL_LABELS if has_several else ONE_CLASS
