"""Trials that go through a stage of their training as one model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from models.fusion.parts import alike
from models.fusion.stack import Stack
from models.metrics.measuring import ood_auroc, requested_scores
from models.streams import Streams
from models.train.evaluation import Evaluation, answers, evaluate
from models.train.member import Member, Part
from models.train.readers import FrozenInputs, Inputs, JoinedInputs, LoneInputs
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
        """`part` holds validation or test rows. Its rows of unknown classes are scored too, if it has any."""
        beside, is_validation = f"unknown_{part}", part == "validation"
        rows, has_unknown = [member.parts[part] for member in self.members], self.members[0].has(beside)
        found = evaluate(
            self.stack,
            self.inputs(part).read(),
            rows,
            rough=rough,
            keep_h=part == "test",
            keep_answers=has_unknown or not is_validation,
            tunes=is_validation,
        )
        others = answers(self.stack, self.inputs(beside).read(), rough=rough) if has_unknown else None
        for at, (member, own) in enumerate(zip(self.members, found, strict=True)):
            more = requested_scores(
                member.metrics, member.config.target, rows[at], own.predictions, member.metric_errors
            )
            if others and own.answers:
                more |= ood_auroc(own.answers, others[at], rows[at].weights, member.parts[beside].weights)
            if more:
                found[at] = replace(
                    own, scores={**own.scores, **more}, unknown=others[at] if others else None
                )
        return found

    def answers(self, part: Part, *, keep_h: bool = False) -> list[Answers]:
        return answers(self.stack, self.inputs(part).read(), keep_h=keep_h)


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
