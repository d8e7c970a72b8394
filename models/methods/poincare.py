"""geoopt's Poincaré ball, with the operations of a training step written for few launches and no waits.

geoopt's own serve any sign of curvature, and ask the device for that sign each time. Tests hold these equal
to them. Points are rows, and any axes may come before.
"""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from models.lifting import outside_vmap

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # That it uses torch.jit.script.
    import geoopt

# geoopt's limits in double precision, at curvature −1.
_LARGEST_NORM = 1 - 1e-5
_LARGEST_RADIUS = 2 * math.atanh(_LARGEST_NORM)
_LARGEST_COSH = math.cosh(2 * math.atanh(1 - 1e-7))
_TINY = 1e-15


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """[..., size] twice gives [..., 1]."""
    return (a.unsqueeze(-2) @ b.unsqueeze(-1)).squeeze(-1)


def _inverse_lambda(square: Tensor, c: float) -> Tensor:
    """(1 − c‖x‖²) / 2, given ‖x‖²: the Euclidean length of a unit step at x."""
    return torch.rsub(square, 0.5, alpha=c / 2)


def _reflect(v: Tensor, normal: Tensor, square: Tensor) -> Tensor:
    """In the plane at right angles to `normal`, whose squared norm is given."""
    return torch.addcmul(v, normal, _dot(v, normal) / square.clamp(min=_TINY**2), value=-2)


class _Distances(torch.autograd.Function):
    """With k² = c, exp₀(h) lies at r = 2k‖h‖ from the origin, in the direction e of h. To an anchor a,

    cosh(k · distance) = z = ((1 − room) cosh r − k (e · a) sinh r) / room, with room = (1 − c‖a‖²) / 2.
    """

    @staticmethod
    def forward(ctx: Any, h: Tensor, anchors: Tensor, c: float) -> Tensor:
        k = math.sqrt(c)
        norm = torch.linalg.vector_norm(h, dim=-1, keepdim=True, dtype=anchors.dtype).clamp(min=_TINY)
        e, r = h / norm, (2 * k * norm).clamp(max=_LARGEST_RADIUS)
        cosh, sinh, along = r.cosh(), r.sinh(), e @ anchors.mT
        room = _inverse_lambda(_dot(anchors, anchors).mT, c).clamp(min=_TINY)
        rest = 1 - room
        z = torch.addcmul(rest * cosh, along, sinh, value=-k) / room
        angle = z.clamp(1 + _TINY, _LARGEST_COSH).acosh()
        ctx.k = k
        ctx.save_for_backward(anchors, norm, e, r, cosh, sinh, along, room, rest, z, angle)
        return torch.div(angle, k, out=h.new_empty(z.shape))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (anchors, norm, e, r, cosh, sinh, along, room, rest, z, angle), k = ctx.saved_tensors, ctx.k
        # This is k times the gradient of z's numerator. Nothing flows back through a limit.
        pull = gradients[0] * (z < _LARGEST_COSH) / (angle.sinh() * room)
        to_r = _dot(pull, torch.addcmul(rest * sinh, along, cosh, value=-k))
        turning = -sinh * pull
        inward = torch.addcmul(_dot(turning, along) / norm, to_r, r < _LARGEST_RADIUS, value=-2)
        to_h = torch.addcmul(turning @ anchors / norm, inward, e, value=-1)
        to_anchors = torch.addcmul(turning.mT @ e, _dot(pull.mT, (cosh + z).mT), anchors, value=k)
        return to_h, to_anchors, None


_distances = outside_vmap(_Distances.apply)


class Ball(geoopt.PoincareBall):
    def __init__(self, curvature: float) -> None:
        super().__init__(torch.tensor(curvature, dtype=torch.float64))
        self._c = curvature

    def distances(self, h: Tensor, anchors: Tensor) -> Tensor:
        """`dist(expmap0(h), anchor)` for each pair: [rows, size] and [anchors, size] give [rows, anchors]."""
        return _distances(h, anchors, self._c)

    # geoopt's RiemannianAdam calls these three.

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return u * _inverse_lambda(_dot(x, x), self._c).square()

    def component_inner(self, x: Tensor, u: Tensor) -> Tensor:
        scaled = u / _inverse_lambda(_dot(x, x), self._c)
        return _dot(scaled, scaled)

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """x + u, kept in the ball, and v carried there. The gyration of that transport is two reflections."""
        y = x + u
        excess = torch.linalg.vector_norm(y, dim=-1, keepdim=True) * (math.sqrt(self._c) / _LARGEST_NORM)
        y = y / excess.clamp(min=1)
        square = _dot(x, x)
        mirror = torch.addcmul(x, square, y, value=-self._c)
        turned = _reflect(_reflect(v, x, square), mirror, _dot(mirror, mirror))
        return y, turned * (_inverse_lambda(_dot(y, y), self._c) / _inverse_lambda(square, self._c))
