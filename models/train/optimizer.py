"""AdamW for all the trials of a stack, each with its own rates, decay, clipping and scale of the loss.

Tensors that learn alike lie side by side in a block, with a row for each trial. The models' own tensors and
moments become views of those rows, so each trial stays whole, and can be saved or leave after any epoch.
Nothing here waits for the device.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import Variable

from models.encoders.packed import is_of_a_product
from models.errors import ModelError
from models.products import ALIGNMENT, Sink, unpadded
from models.prompts.verbalizer import Verbalizer
from models.runtime import sent
from models.settings.config import Settings
from models.train.member import Member, Stage
from models.train.model import Classifier
from models.train.reader import WORD_IDS
from models.train.stack import Stack

BETAS, EPSILON = (0.9, 0.999), 1e-8
FIRST_SCALE, _STEPS_TO_GROW = 1024.0, 2000
"""Under `fp16` the loss is multiplied by a scale, so that small gradients do not vanish. A step that
overflows is skipped and halves it, and so many without that double it."""
_CHUNK = 1024
"""A row is a multiple of this long. Its norm is found chunk by chunk, since one long sum loses digits."""
_LAUNCH_BOUND = 2**22
"""In a narrower block, a GPU takes longer to start an update for each trial than to go through it."""

# The share of the full rate, given the share of the steps after the warm-up that are done.
_SCHEDULES: Mapping[str, Callable[[NDArray[np.float64]], NDArray[np.float64] | float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "constant": lambda done: 1.0,
}


def rate_shares(steps: int, settings: Settings) -> NDArray[np.float64]:
    """The share of the full rate at each step. No step is wasted at a rate of zero."""
    rising, step = math.ceil(settings.warmup * steps), np.arange(steps)
    later = _SCHEDULES[settings.schedule]((step - rising) / max(steps - rising, 1))
    return np.where(step < rising, (step + 1) / max(rising, 1), later)


def _trained(model: Classifier, stage: Stage) -> dict[str, tuple[Tensor, float, float]]:
    """The tensors that learn in this stage, by name, each with its rate and its decay."""
    settings, found = model.config.settings, {}
    if stage != Stage.HEAD:
        for name in sorted(model.learned.keys() - {WORD_IDS}):
            rate = settings.lr if name.startswith("prompt.") else settings.encoder_lr
            found[name] = model.learned[name], rate, settings.weight_decay
        if model.config.traits.contrasts:
            return found
    pretrained = {
        p for part in model.head.modules() if isinstance(part, Verbalizer) for p in part.parameters()
    }
    slow, undecayed = pretrained if found and settings.encoder_lr else set(), set(model.head.undecayed())
    for name, p in model.head.named_parameters("head"):
        if not p.requires_grad:
            continue
        if hasattr(p, "manifold"):
            # Its rate is the length of a point's whole step, where Adam's is that of each coordinate's.
            found[name] = p, settings.lr * math.sqrt(p.shape[-1]), 0.0
        else:
            rate = settings.encoder_lr if p in slow else settings.lr
            found[name] = p, rate, 0.0 if p in undecayed else settings.weight_decay
    return found


class Block:
    """Tensors that learn alike. Each of its matrices is [trials, weights]."""

    def __init__(
        self, own: Sequence[Mapping[str, Tensor]], members: Sequence[Member], decays: Sequence[float]
    ):
        """`own` holds each trial's tensors. One that it lacks is taken from the first, and stays still.

        Smaller ones are padded: trials differ in their index's size, and in how many words they train.
        """
        self._shapes = {name: max(each[name].shape for each in own if name in each) for name in own[0]}
        self._sizes = [
            size for shape in self._shapes.values() for size in _with_gap(shape.numel(), ALIGNMENT)
        ]
        self._sizes[-1] += -sum(self._sizes) % _CHUNK
        [first, *_] = own[0].values()
        self.manifold, self._decays = getattr(first, "manifold", None), decays
        self.weights = first.new_zeros(len(own), sum(self._sizes))
        for name, rows in self.views(self.weights).items():
            for view, each in zip(rows, own, strict=True):
                tensor = each.get(name, own[0][name].detach())
                tensor.data = unpadded(view, tensor).copy_(tensor.data)
        self._moments = []
        for kind in ("mean", "square"):
            self._moments.append(torch.zeros_like(self.weights))
            views = self.views(self._moments[-1])
            for trial, (member, tensors) in enumerate(zip(members, own, strict=True)):
                for name, tensor in tensors.items():
                    view, before = unpadded(views[name][trial], tensor), member.state.get(f"{kind}.{name}")
                    member.state[f"{kind}.{name}"] = view if before is None else view.copy_(before)

    def views(self, matrix: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), matrix.split(self._sizes, 1)[::2], strict=True)
        return {name: part.view(len(matrix), *shape) for (name, shape), part in parts}

    def lend(self, stack: Stack, is_plain: bool) -> None:
        """Gives the stack what it is to compute with. `is_plain`: no trial skips a step or is ahead."""
        reader, [first, *_] = stack.reader, self._shapes
        has_sinks = is_of_a_product(first)
        self._working = self.weights.to(reader.dtype if reader and has_sinks else None)
        self.gradient = torch.zeros_like(self._working)
        self.leaves = {name: view.requires_grad_() for name, view in self.views(self._working).items()}
        self._in_the_head: list[tuple[Tensor, Tensor]] = []
        for name, leaf in self.leaves.items():
            if reader and not name.startswith("head."):
                reader.tensors[name] = leaf
            elif len(stack) > 1:
                stack.tensors[name] = leaf
            else:
                self.leaves[name] = stack.first.head.get_parameter(name.removeprefix("head."))
                self._in_the_head.append((self.leaves[name], self.leaves[name].data))
        self._sinks: dict[str, Sink] = {}
        if reader and has_sinks:
            self._sinks = {name: Sink(view) for name, view in self.views(self.gradient).items()}
            reader.sinks |= self._sinks
        self._gaps = [self.gradient.new_zeros(len(stack), n) for n in self._sizes[1::2] if not self._sinks]
        self._idle: set[str] = set()
        """Those with no gradient in this step. As in torch's optimisers, they stay as they are."""
        self._rows = list(zip(self.weights, self.gradient, *self._moments, strict=True))
        self._moves = None
        if self.manifold is not None:
            [self._betas] = sent([np.array(BETAS)[:, None]], stack.device)
            self._betas = self._betas.to(self.weights.dtype)
        # Heads alone are done before compiling would have paid.
        self._is_compiled = bool(reader) and self.weights.dtype == torch.float32 and can_compile(stack.device)
        is_narrow = sum(self._sizes) < _LAUNCH_BOUND
        if is_plain and is_narrow and len(stack) > 1 and not (self.weights.is_cpu or self._is_compiled):
            self._moves = torch.zeros_like(self.weights)
        if self._is_compiled or self._moves is not None:
            [self._decay] = sent([np.array(self._decays, np.float32)[:, None]], stack.device)

    def collect(self, gradients: Iterator[Tensor | None], adds: bool) -> None:
        """Takes its leaves' gradients, unless the products have written them already."""
        own = list(islice(gradients, len(self.leaves)))
        if self._sinks:
            self._idle = {name for name in self.leaves if not self._sinks[name].is_written}
            for view in self._idle_parts(self.gradient):
                view.zero_()
            return
        idle = {name for name, gradient in zip(self.leaves, own, strict=True) if gradient is None}
        self._idle = self._idle & idle if adds else idle
        pieces = []
        for leaf, gradient, gap in zip(self.leaves.values(), own, self._gaps, strict=True):
            pieces += [(torch.zeros_like(leaf) if gradient is None else gradient).reshape(len(gap), -1), gap]
        if adds:
            self.gradient += torch.cat(pieces, 1)
        else:
            torch.cat(pieces, 1, out=self.gradient)

    def _idle_parts(self, matrix: Tensor) -> list[Tensor]:
        return [view for name, view in self.views(matrix).items() if name in self._idle] if self._idle else []

    def norms(self) -> Tensor:
        dtype = torch.promote_types(self.gradient.dtype, torch.float32)
        return torch.linalg.vector_norm(self.gradient.unflatten(1, (-1, _CHUNK)), dim=2, dtype=dtype)

    def update(self, rates: Tensor, counts: Tensor, divisors: Tensor | None, skips: Tensor | None) -> None:
        """All are [trials]. Each gradient is divided by its divisor. A skip of 1 leaves a trial as it is."""
        for parameter, view in self._in_the_head:
            if parameter.data_ptr() != view.data_ptr():  # A user's head has assigned to its `data`.
                parameter.data = view.copy_(parameter.data)
        idle = [view for matrix in (self.weights, *self._moments) for view in self._idle_parts(matrix)]
        before = [view.clone() for view in idle]
        if self.manifold is not None:
            self._update_points(rates, counts, divisors, skips)
        elif self._is_compiled:
            working = None if self._working is self.weights else self._working
            matrices = self.weights, working, self.gradient, *self._moments
            _compiled_adamw(matrices, (rates, self._decay, counts, divisors, skips))
        elif self._moves is None:
            for trial, (weights, gradient, *moments) in enumerate(self._rows):
                divisor, skip = (None if each is None else each[trial] for each in (divisors, skips))
                own = rates[trial], self._decays[trial], divisor, skip
                adamw(weights, gradient.to(weights.dtype), moments, counts[trial], *own)
        else:
            gradient = self.gradient if divisors is None else self.gradient / divisors[:, None]
            # The kernel takes one rate. At a rate and a decay of 1, it leaves the move in place of weights.
            adamw(self._moves, gradient.to(self.weights.dtype), self._moments, counts[0], 1.0, 1.0)
            self.weights.addcmul_(self._moves.addcmul_(self.weights, self._decay, value=-1), rates[:, None])
        for view, old in zip(idle, before, strict=True):
            view.copy_(old)
        if self._working is not self.weights and (idle or not self._is_compiled):
            self._working.copy_(self.weights)
        for sink in self._sinks.values():
            sink.is_written = False

    def _update_points(
        self, rates: Tensor, counts: Tensor, divisors: Tensor | None, skips: Tensor | None
    ) -> None:
        """Riemannian Adam (Bécigneul and Ganea, 2019), as in geoopt."""
        ball: Any = self.manifold
        [x], [g], [m], [v] = (
            self.views(each).values() for each in (self.weights, self.gradient, *self._moments)
        )
        by_trial = (-1, *[1] * (x.ndim - 1))
        before = (
            [] if skips is None else [(each, each.clone(), skips.view(by_trial) > 0) for each in (x, m, v)]
        )
        g = ball.egrad2rgrad(x, g if divisors is None else g / divisors.view(by_trial))
        m.lerp_(g, 1 - BETAS[0])
        v.lerp_(ball.component_inner(x, g), 1 - BETAS[1])
        first, second = (1 - self._betas**counts).view(2, *by_trial)
        move = m * (rates.view(by_trial) / first) / (-EPSILON - (v / second).sqrt_())
        for old, new in zip((x, m), ball.retr_transp(x, move, m), strict=True):
            old.copy_(new)
        for now, old, is_skipped in before:
            now.copy_(torch.where(is_skipped, old, now))


def _with_gap(size: int, unit: int) -> tuple[int, int]:
    return size, -size % unit


def adamw(
    weights: Tensor,
    gradient: Tensor,
    moments: Sequence[Tensor],
    count: Tensor,
    rate: Tensor | float,
    decay: float,
    divisor: Tensor | None = None,
    skip: Tensor | None = None,
) -> None:
    """torch's kernel. Its public way there adds a tenth to small heads' time."""
    lists: Any = [weights], [gradient], [moments[0]], [moments[1]], [], [count]
    fixed: Any = {"beta1": BETAS[0], "beta2": BETAS[1], "eps": EPSILON, "amsgrad": False, "maximize": False}
    torch._fused_adamw_(*lists, lr=rate, weight_decay=decay, grad_scale=divisor, found_inf=skip, **fixed)


def _compiled_adamw(matrices: Sequence[Tensor | None], by_trial: Sequence[Tensor | None]) -> None:
    from models.train.update_kernel import update

    update(matrices, by_trial, BETAS, EPSILON, _CHUNK)


@cache
def can_compile(device: torch.device) -> bool:
    """Whether Triton works here. It needs a C compiler, Python's headers and a recent GPU."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    matrix, number = torch.zeros(1, _CHUNK, device=device), torch.ones(1, device=device)
    try:
        _compiled_adamw((matrix, None, matrix, matrix, matrix), (*[number] * 4, None))
    except Exception:  # It raises whatever its tools do.
        return False
    return True


class Optimizer:
    """It serves until the first of the trials has taken its last step."""

    def __init__(self, stack: Stack, members: Sequence[Member]) -> None:
        settings, device = [member.config.settings for member in members], stack.device
        self._is_scaled = settings[0].precision == "fp16"
        stack.share_memory()
        trained = [_trained(cast(Classifier, member.model), member.stage) for member in members]
        alike: dict[tuple[Any, ...], list[str]] = {}
        for name, (tensor, *_) in trained[0].items():
            learning = tuple(own[name][1:] if name in own else (0.0, 0.0) for own in trained)
            # Biases lie apart from weights: CUDA's sum into rows that far apart takes a buffer as long.
            kind = name if hasattr(tensor, "manifold") else is_of_a_product(name) and tensor.ndim
            alike.setdefault((learning, kind, tensor.dtype), []).append(name)
        if not alike:
            raise ModelError(f"{type(stack.first.head).__name__} has no parameter that can be trained")
        rates, decays = np.array([learning for learning, *_ in alike]).transpose(2, 0, 1)
        self._blocks = [
            Block([{name: own[name][0] for name in names if name in own} for own in trained], members, decay)
            for names, decay in zip(alike.values(), decays.tolist(), strict=True)
        ]
        # Only now, when the rows of an earlier stack are free.
        for block in self._blocks:
            block.lend(stack, not self._is_scaled and len({member.done for member in members}) == 1)
        self._leaves = tuple(leaf for block in self._blocks for leaf in block.leaves.values())

        steps = members[0].steps_an_epoch
        left = [rate_shares(steps * m.epochs, m.config.settings)[steps * m.done :] for m in members]
        shares = np.stack([own[: min(map(len, left))] for own in left], 1)
        limits = np.array([own.max_grad_norm or math.inf for own in settings], np.float32)
        self._clips, self._step, self._has_gradients = bool(np.isfinite(limits).any()), 0, False
        self._rates, self._limits = sent([(shares[:, None] * rates).astype(np.float32), limits], device)
        fresh = torch.tensor([0, FIRST_SCALE if self._is_scaled else 1, 0.0]).to(device, non_blocking=True)
        counters = torch.stack([member.state.get("counters", fresh).to(device) for member in members], 1)
        self._counts, self._scales, self._since_overflow = counters
        for member, own in zip(members, counters.T, strict=True):
            member.state["counters"] = own

    def backward(self, terms: Tensor, weights: Tensor) -> None:
        """Adds the gradient of the weighted sum of each trial's terms. Both are [trials, terms]."""
        seed = weights * self._scales[:, None] if self._is_scaled else weights
        # `torch.autograd.grad` without its check of shapes, whose imports take a worker half a second.
        found = Variable._execution_engine.run_backward(
            (terms,), (seed,), False, False, self._leaves, True, False
        )
        gradients = iter(found)
        for block in self._blocks:
            block.collect(gradients, adds=self._has_gradients)
        self._has_gradients = True

    @torch.no_grad()
    def step(self) -> None:
        divisors = skips = None
        if self._clips or self._is_scaled:
            norms = torch.linalg.vector_norm(torch.cat([block.norms() for block in self._blocks], 1), dim=1)
            # Back from the loss's scale, and clipped as by `clip_grad_norm_`.
            divisors = (norms.float().add(self._scales, alpha=1e-6) / self._limits).maximum(self._scales)
        if self._is_scaled:
            skips = (~norms.isfinite()).float()
            self._rescale(skips)
        self._counts += 1 if skips is None else 1 - skips
        for block, rates in zip(self._blocks, self._rates[self._step], strict=True):
            block.update(rates, self._counts, divisors, skips)
        self._step, self._has_gradients = self._step + 1, False

    def _rescale(self, skips: Tensor) -> None:
        self._since_overflow.add_(1).mul_(1 - skips)
        grows = self._since_overflow == _STEPS_TO_GROW
        self._scales *= (1 - skips / 2) * (1 + grows)
        self._since_overflow.masked_fill_(grows, 0)
