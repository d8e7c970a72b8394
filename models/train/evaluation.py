"""A stack's predictions on the features of some rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.blocks import BLOCK_ROWS
from models.head import checked
from models.limits import PAIRS_KEPT, ROWS_SCORED
from models.metrics.joint import cycle, partners, row_nlls
from models.metrics.scored import LEAST_PROBABILITY
from models.runtime import free_memory, is_out_of_memory, sent
from models.streams import Stream
from models.targets.number import in_units
from models.train.model import Model
from models.train.stack import Stack
from models.types import Predictions

ROUGH_INDICES = 100
"""An epistemic model's curves use this many indices; its final scores use all."""
_PAIRS_AT_ONCE = 65_536
"""Pairs of a row and an index, for each trial."""
_LOGITS_KEPT = 2**23
"""The most that one trial's temperature is fitted on, unless a single index gives more."""
OF_LOGITS = {"shift", "temperature"}
"""The parts of a model's calibration that change its logits."""

Columns = dict[str, Tensor]
"""Each is [trials, rows, ...]."""


def calibrated(logits: Tensor, calibration: Mapping[str, Tensor]) -> Tensor:
    """Classes come last."""
    logits = logits + calibration["shift"] if "shift" in calibration else logits
    return logits / calibration["temperature"] if "temperature" in calibration else logits


def _answer(model: Model, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(checked(model.head(x), model.head, len(x)))


class Evaluation:
    """`x` is [trials, rows, views, size]. A head that draws as it answers takes from `streams`."""

    def __init__(self, stack: Stack, x: Tensor, streams: Sequence[Stream]) -> None:
        self._stack, self._x, self._streams = stack, x, streams

    @torch.no_grad()
    def predict(
        self,
        labels: NDArray[np.int64] | None = None,
        *,
        rough: bool = False,
        doubts: bool = True,
        keep_h: bool = False,
    ) -> list[Predictions]:
        """`labels` of classes add the two NLLs, and `doubts` the uncertainties."""
        config, count, limit = self._stack.first.config, self._x.shape[1], ROUGH_INDICES if rough else None
        has_classes = config.target.has_classes
        known = sent([labels], self._x.device)[0] if labels is not None and has_classes else None
        # While the encoder learns under a head that has yet to, there are no indices to disagree.
        is_early = config.novelty == "epistemic" and not getattr(self._stack.first.head, "is_ready", True)
        novelty = "max_logit" if is_early else config.novelty

        def summary(rows: slice | Tensor, logits: Tensor, h: Tensor) -> Columns:
            found = {"h": h.flatten(2)} if keep_h else {}
            if known is None:
                p = config.target.probabilities(logits, 1)
            else:
                p, of_labels = config.target.likelihoods(logits, known[:, rows])
                found["of_labels"] = of_labels.mT
            mean = p.mean(2)
            if doubts and p.shape[2] > 1:
                if has_classes:
                    found["aleatoric"] = config.target.entropy(p, torch.special.entr, 1).mean(1)
                found["variance"] = (p - mean[:, :, None]).square_().mean(2).sum(1)
            if doubts and novelty == "max_logit":
                found["novelty"] = -logits.mean(2).amax(1)
            return found | {"probabilities": mean.mT}

        def by_row(chosen: Tensor | None, partner: NDArray[np.int64]) -> Columns:
            found = self._summarised(limit, summary, chosen)
            nlls = row_nlls(found.pop("of_labels").mT, partner, config.settings.joint_form)
            return found | {"nll": nlls[..., 0], "joint_nll": nlls[..., 1]}

        most = max(1, min(BLOCK_ROWS, PAIRS_KEPT // self._indices(limit)))
        if not count:
            found = {"probabilities": self._x.new_empty(len(self._x), 0, len(self._stack.first.labels.names))}
        elif known is None:
            found = self._summarised(limit, summary)
        else:
            found = (
                by_row(None, partners(count)) if count <= most else _along_the_pairs(by_row, self._x, most)
            )
        arrays = {name: column.contiguous().cpu().numpy() for name, column in found.items()}
        return [
            _predictions(
                model, {name: array[trial] for name, array in arrays.items()}, novelty if doubts else None
            )
            for trial, model in enumerate(self._stack.models)
        ]

    @torch.no_grad()
    def all_logits(self) -> Tensor:
        """[trials, indices, rows, classes], under as many indices as fit."""
        limit = max(
            1, min(ROUGH_INDICES, _LOGITS_KEPT // (self._x.shape[1] * len(self._stack.first.labels.names)))
        )
        found = self._summarised(limit, lambda _, logits, __: {"": logits.permute(0, 3, 2, 1)})
        return found[""].transpose(1, 2)

    def _indices(self, limit: int | None) -> int:
        indices = self._stack.first.config.count("eval_indices", 1)
        return min(indices, limit or indices)

    def _summarised(
        self,
        index_limit: int | None,
        summary: Callable[[slice | Tensor, Tensor, Tensor], Columns],
        chosen: Tensor | None = None,
    ) -> Columns:
        """Runs the heads on all rows or the chosen ones, a few at a time, since indices take memory.

        `summary` gets those rows, their logits as [trials, classes, indices, rows], and their `h`.
        """
        self._stack.first.head.index_limit = index_limit  # type: ignore[assignment]
        calibration = {
            name: torch.stack([model.calibration[name].view(1, 1, -1) for model in self._stack.models]).to(
                self._x.device
            )
            for name in self._stack.first.calibration.keys() & OF_LOGITS
        }
        count = self._x.shape[1] if chosen is None else len(chosen)
        size = max(1, min(ROWS_SCORED, _PAIRS_AT_ONCE // self._indices(index_limit), count))

        def run(some: slice) -> Columns:
            rows = some if chosen is None else chosen[some]
            logits, h = self._stack.call(_answer, self._streams, self._x[:, rows])
            # A softmax over a short last axis is slow on a CPU.
            return summary(rows, calibrated(logits, calibration).permute(0, 3, 1, 2).contiguous(), h)

        parts, start = [], 0
        while start < count:
            try:
                parts.append(run(slice(start, start + size)))
                start += size
                continue
            except Exception as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            size //= 2
            free_memory(self._stack.device)
        self._stack.check_unchanged()
        return (
            {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}
            if parts[1:]
            else parts[0]
        )


def _along_the_pairs(by_row: Callable[[Tensor, NDArray[np.int64]], Columns], x: Tensor, most: int) -> Columns:
    """`by_row` for all rows, so many at a time. They go in the order of their pairing, so a block needs only
    one row of the next, and no row's log-probabilities under each index are kept for later."""
    order = cycle(x.shape[1])
    [closed] = sent([np.append(order, order[0])], x.device)
    wholes: Columns = {}
    for start in range(0, len(order), most):
        chosen = closed[start : start + most + 1]
        for name, part in by_row(chosen, np.roll(np.arange(len(chosen)), -1)).items():
            if name not in wholes:
                wholes[name] = part.new_empty(len(part), len(order), *part.shape[2:])
            wholes[name][:, chosen[:-1]] = part[:, :-1]
    return wholes


@np.errstate(all="ignore")  # The caller reports a trial that diverged.
def _predictions(model: Model, found: dict[str, NDArray[np.float32]], novelty: str | None) -> Predictions:
    target, exact = model.config.target, found["probabilities"]
    if not target.has_classes:
        return replace(in_units(exact, found.get("variance"), model.calibration), h=found.get("h"))
    if model.config.method.whole:
        exact[exact < 2 * LEAST_PROBABILITY] = 0  # As it gave them, before they were given finite logits.
    p = found["probabilities"] = exact.astype(np.float32, copy=False)
    if novelty:
        tiny = np.finfo(np.float32).tiny
        total = found["total"] = target.entropy(p, lambda p: -p * np.log(np.maximum(p, tiny)), -1) + 0.0
        found["epistemic"] = (total - found.setdefault("aleatoric", total)).clip(min=0)
        found.setdefault("variance", np.zeros_like(total))
        found.setdefault("novelty", found["epistemic"] if novelty == "epistemic" else total)
    # A whole model's are in double precision. Rounding must not change a class, and thresholds lie between
    # rounded probabilities.
    thresholds = model.calibration.get("thresholds")
    return Predictions(
        target.decide(exact) if thresholds is None else target.decide(p, thresholds.numpy()), **found
    )
