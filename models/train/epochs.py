"""The epochs of a training, with their scores and checkpoints. A trial that ends leaves its group."""

import time
from collections.abc import Mapping, Sequence

from models.metrics.declared import metric_of
from models.train import checkpoint
from models.train.contrast import ContrastiveStepper
from models.train.group import Group, partition
from models.train.member import Member
from models.train.stepper import Stepper


def run_epochs(members: Sequence[Member]) -> list[Member]:
    """Leaves each model at the epoch that it keeps. Gives those whose validation scores are only rough."""
    for member in members:
        _begin(member)
    saved_at = dict.fromkeys(members, time.monotonic())
    waiting = partition(members)
    while waiting:
        waiting += partition(_until_one_ends(waiting.pop(), saved_at))
    for member in members:
        del member.optimizer
    selecting = [member for member in members if member.goes_on and member.progress.best_epoch]
    for member in selecting:
        if member.progress.best:
            member.model.restore(member.progress.best)
        member.validation = _validation_scores(member.curves[member.progress.best_epoch - 1])
        member.validated = member.best_validated
    return [member for member in selecting if "eval_indices" in member.config.values]


def _begin(member: Member) -> None:
    member.begin_steps(member.config.settings.epochs)
    if saved := member.hooks.load_checkpoint and member.hooks.load_checkpoint():
        asked = member.progress.micro_batch
        member.progress = checkpoint.unpack(saved, member.model, member.optimizer)
        member.progress.micro_batch = min(member.progress.micro_batch, asked)
        if member.hooks.recall:
            for number, epoch in enumerate(member.curves, 1):
                member.hooks.recall(number, _validation_scores(epoch))


def _validation_scores(epoch: Mapping[str, float]) -> dict[str, float]:
    return {name.removeprefix("val_"): score for name, score in epoch.items() if name.startswith("val_")}


def _until_one_ends(members: Sequence[Member], saved_at: dict[Member, float]) -> list[Member]:
    """Gives those that have epochs left."""
    group = Group(members)
    stepper = (ContrastiveStepper if members[0].config.situation.contrasts else Stepper)(group)
    while True:
        for member, losses in zip(members, stepper.epoch([len(m.curves) for m in members]), strict=True):
            member.check(losses)
            member.curves.append({"epoch": len(member.curves) + 1, **losses})
        _score(group)
        going = [member for member in members if member.goes_on and _goes_on_after_epoch(member)]
        for member in going:
            hooks = member.hooks
            if hooks.save_checkpoint and time.monotonic() - saved_at[member] >= hooks.checkpoint_seconds:
                hooks.save_checkpoint(checkpoint.pack(member.model, member.optimizer, member.progress))
                saved_at[member] = time.monotonic()
        if len(going) < len(members):
            group.stack.train(False)
            return going


def _score(group: Group) -> None:
    """Scores validation rows for the members that need it after this epoch."""
    wanted: dict[bool, set[Member]] = {}
    for member in group.members:
        values, last = member.config.values, len(member.curves) == member.config.settings.epochs
        selects = values["select_epoch"] == "best"
        needs = last or selects or values["score_epochs"] or member.hooks.should_stop
        if member.config.situation.contrasts and member.goes_on and needs:
            member.solve()
        if needs and member.goes_on and member.has("validation"):
            wanted.setdefault(member.config.method.epistemic and (selects or not last), set()).add(member)
    for rough, members in wanted.items():
        group.stack.train(False)
        # A head may draw as it is scored, and the others would not be scored now if they ran alone.
        streams = {member: member.stream.clone() for member in group.members if member not in members}
        for member, found in zip(group.members, group.evaluate("validation", rough=rough), strict=True):
            if member in members:
                member.note_validation(found)
                member.curves[-1] |= {f"val_{name}": score for name, score in found.scores.items()}
            else:
                member.stream.copy_(streams[member])


def _goes_on_after_epoch(member: Member) -> bool:
    values, progress, epoch = member.config.values, member.progress, len(member.curves)
    last = epoch == member.config.settings.epochs
    if values["select_epoch"] == "best" and member.validation and _is_best(progress, values["select_metric"]):
        progress.best_epoch, progress.best = epoch, {} if last else member.model.snapshot()
        member.best_validated = member.validated
    if not last and member.hooks.should_stop:
        member.pruned = bool(member.hooks.should_stop(epoch, member.validation))
    return not (last or member.pruned)


def _is_best(progress: checkpoint.Progress, metric: str) -> bool:
    """Whether the newest epoch beats all before it."""
    if not progress.best_epoch:
        return True
    newest, best = (progress.curves[place][f"val_{metric}"] for place in (-1, progress.best_epoch - 1))
    return newest > best if metric_of(metric).maximize else newest < best
