"""Reaches a trial's model, where a test checks what no outcome shows."""

from dataclasses import replace

import torch

import models
from models.head import checked
from models.train.fitting import fit
from models.train.member import Member, Stage
from models.train.optimizer import Optimizer
from models.train.stack import Stack


def fitted(config, task, device="cpu", seed=0):
    return fit([models.TrialSpec(config, task, seed)], torch.device(device))[0].model


@torch.no_grad()
def logits_on(model, rows):
    """[indices, rows, classes], from the head alone."""
    model.head.index_limit = None
    return checked(model.head.eval()(model.inputs(rows)), model.head, len(rows.labels)).logits.double()


def in_the_library(encoder):
    return replace(encoder, architecture=replace(encoder.architecture, packed=False))


class Stepping:
    """Trials and their optimiser, before the first step."""

    def __init__(self, trials, device):
        self.members = [Member(trial, torch.device(device), {}) for trial in trials]
        for member in self.members:
            member.begin(Stage.EPOCHS)
        self.stack = Stack([member.model for member in self.members])
        self.optimizer = Optimizer(self.stack, self.members)
        self.texts = self.stack.joined([member.inputs("train") for member in self.members])

    def features(self, rows, epoch=0):
        """Of [trials, rows], with dropout and gradients."""
        return next(
            self.texts.batches([rows], [member.stream(Stage.EPOCHS, epoch) for member in self.members])
        )

    def backward(self, losses):
        self.optimizer.backward(losses[:, None], torch.ones_like(losses[:, None].detach()))

    def gradients(self):
        """By name, [trials, ...]: the optimiser's own, which its step reads."""
        views = (block.views(block.gradient) for block in self.optimizer._blocks)
        return {name: view for own in views for name, view in own.items()}
