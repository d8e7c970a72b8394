"""Trials that go through a stage of their training as one model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.fusion.parts import alike
from models.fusion.stack import Stack
from models.metrics.ranking import ood_auroc
from models.streams import Streams
from models.training.evaluation import Evaluation, answers, evaluate
from models.training.member import Member, Part
from models.training.readers import FrozenInputs, Inputs, JoinedInputs, LoneInputs
from models.types import Answers


class Group:
    """Valid until a member's weights are restored, or it joins another group."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.stack = Stack([member.model for member in members], Streams([m.stream for m in members]))
        self._joined: dict[Part, JoinedInputs] = {}
        for member in members:
            member.fused = max(member.fused, len(members))

    def inputs(self, part: Part) -> JoinedInputs:
        if part not in self._joined:
            self._joined[part] = self._join([member.inputs(part) for member in self.members])
        return self._joined[part]

    def first_features(self) -> JoinedInputs:
        """The training rows, as the encoder gave them when the head was prepared or solved."""
        if not self.stack.first.config.trains_encoder:
            return self.inputs("train")
        return self._join([FrozenInputs(member.sample.train) for member in self.members])

    def _join(self, inputs: Sequence[Inputs]) -> JoinedInputs:
        if len(inputs) == 1:
            return LoneInputs(inputs[0])
        tensors = self.stack.tensors.items()
        learned = {name.removeprefix("reader."): each for name, each in tensors if name.startswith("reader.")}
        return inputs[0].join(inputs, learned)

    def evaluate(self, part: Part, *, rough: bool = False) -> list[Evaluation]:
        """`part` is `validation` or `test`. Its rows of unknown classes are scored too, if it has any."""
        is_test = part == "test"
        beside: Part = "unknown_test" if is_test else "unknown_validation"
        rows, x = [getattr(member.task, part) for member in self.members], self.inputs(part).read()
        has_unknown = self.members[0].has(beside)
        found = evaluate(
            self.stack, x, rows, rough=rough, keep_h=is_test, keep_answers=is_test or has_unknown
        )
        if not has_unknown:
            return found
        others = answers(self.stack, self.inputs(beside).read(), rough=rough)
        return [
            _with_unknown(own, unknown, known.weights, getattr(member.task, beside).weights)
            for member, own, unknown, known in zip(self.members, found, others, rows, strict=True)
        ]

    def answers(self, part: Part, *, keep_h: bool = False) -> list[Answers]:
        return answers(self.stack, self.inputs(part).read(), keep_h=keep_h)


def _with_unknown(found: Evaluation, unknown: Answers, *weights: NDArray[np.float64] | None) -> Evaluation:
    assert found.answers is not None
    score = ood_auroc(found.answers.novelty, unknown.novelty, *weights)
    return replace(found, scores=found.scores | {"ood_auroc": score}, unknown=unknown)


def partition(members: Iterable[Member]) -> list[list[Member]]:
    """Those that are still going, in the sets that can form a group. They must be of one shape."""
    by_micro_batch: dict[int, list[Member]] = {}
    for member in members:
        if member.goes_on:
            by_micro_batch.setdefault(member.progress.micro_batch, []).append(member)
    return [
        [some[position] for position in positions]
        for some in by_micro_batch.values()
        for positions in alike([member.model for member in some])
    ]


def groups(members: Iterable[Member]) -> Iterator[Group]:
    return map(Group, partition(members))
