"""The calibration head of Li, Yan et al., "Distinguishability Calibration to In-Context Learning"."""

import math
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.head import Context, Output, Sample
from models.methods import losses
from models.methods.cloze import Cloze
from models.methods.standardizer import Standardizer

_INITS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda matrix: nn.init.normal_(matrix, std=1 / math.sqrt(matrix.shape[1])),
    "xavier": nn.init.xavier_uniform_,
    "eye": nn.init.eye_,
    "orthogonal": nn.init.orthogonal_,
}

# What D reads, given Wx and Sx + β.
_FORMS: Mapping[str, Callable[[Tensor, Tensor], Tensor]] = {
    "paper": lambda wx, sx: wx.softmax(-1) * sx.softmax(-1),
    "product": torch.mul,
    "residual": lambda wx, sx: wx.shape[-1] ** 2 * wx.softmax(-1) * sx.softmax(-1),
    "residual_product": torch.mul,
}

_UNLABELLED_ROWS = 64
"""Each step estimates the exact ratio term's unlabelled part from this many rows."""
_START = 0.1
"""The anchors' first distance from the origin, as a share of the ball's radius."""


class EuclideanAnchors(nn.Module):
    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.points = nn.Parameter(torch.randn(count, size) * _START / math.sqrt(size))

    def forward(self, h: Tensor) -> Tensor:
        """[rows, size] to distances [rows, anchors]."""
        return torch.cdist(h, self.points, compute_mode="donot_use_mm_for_euclid_dist")


class PoincareAnchors(nn.Module):
    """In double precision: near the boundary, single precision cannot tell points apart."""

    def __init__(self, count: int, size: int, curvature: float) -> None:
        from models.methods.poincare import Ball, geoopt

        super().__init__()
        self.ball = Ball(curvature)
        start = torch.randn(count, size, dtype=torch.float64) * _START / math.sqrt(size * curvature)
        self.points = geoopt.ManifoldParameter(start, manifold=self.ball)

    def forward(self, h: Tensor) -> Tensor:
        """Tangent vectors at the origin, [rows, size], to distances [rows, anchors]."""
        return self.ball.distances(h, self.points)


def build_anchors(context: Context) -> tuple[EuclideanAnchors | PoincareAnchors, Tensor]:
    """The anchors, and for each fine class the position of its own."""
    settings, labels = context.settings, context.labels
    coarse = settings.anchors == "coarse"
    count = len(labels.coarse_names) if coarse else context.classes
    anchor_of = torch.tensor(labels.coarse_of) if coarse else torch.arange(count)
    if settings.distance == "euclidean":
        return EuclideanAnchors(count, context.size), anchor_of
    return PoincareAnchors(count, context.size, settings.curvature), anchor_of


class Tara(Cloze):
    """Serves `tara`, `tml`, `tara_tml` and `proxy_nca`, which differ only in their loss terms."""

    anchor_of: Tensor
    origin: Tensor
    spread: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings, size = context.settings, context.size
        directions = settings.directions
        self.standardizer = Standardizer(context)
        self.w = nn.Parameter(_INITS[settings.init](torch.empty(directions, size)))
        self.s = nn.Parameter(_INITS[settings.init](torch.empty(directions, size)))
        self.beta = nn.Parameter(torch.ones(directions))
        last = nn.Linear(directions, size)
        hidden = [nn.Linear(directions, directions), nn.GELU()] if settings.decoder == "mlp" else []
        self.decoder = nn.Sequential(*hidden, last)
        self._form = _FORMS[settings.tara_form]
        self._residual = settings.tara_form.startswith("residual")
        if self._residual:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        if "metric" in context.terms:
            self.anchors, anchor_of = build_anchors(context)
            self.register_buffer("anchor_of", anchor_of)
            self.register_buffer("origin", torch.zeros(size))
            self.register_buffer("spread", torch.ones(()))

    def prepare(self, sample: Sample) -> None:
        if "metric" in self.context.terms:
            # What all rows share would put them in one spot of the ball, as far from every anchor.
            start = self(sample.train).h
            self.origin = start.mean(0)
            spread = self.verbalizer.summary(sample.train).var(0, correction=0).sum().sqrt()
            self.spread = torch.where(spread > 1e-6, spread, 1.0)
        if "ratio" in self.context.terms and self.context.settings.ratio_form == "exact":
            self._unlabelled = self.standardizer(sample.unlabelled)
            self._labelled_share = len(sample.train) / (len(sample.train) + len(sample.unlabelled))

    def forward(self, x: Tensor) -> Output:
        z = self.standardizer(x)
        h = self.decoder(self._form(functional.linear(z, self.w), functional.linear(z, self.s, self.beta)))
        return super().forward(x + h if self._residual else h)

    def losses(self, x: Tensor, output: Output, labels: Tensor) -> Mapping[str, Tensor]:
        terms, settings = self.context.terms, self.context.settings
        found = {}
        if "orth" in terms:
            found["orth"] = losses.orth(self.w)
        if "ratio" in terms:
            found["ratio"] = self._exact_ratio(x) if settings.ratio_form == "exact" else losses.ratio(self.s)
        if "metric" in terms:
            scaled = (output.h - self.origin) / (self.spread / settings.metric_scale)
            found["metric"] = losses.metric(self.anchors(scaled), self.anchor_of[labels])
        return found

    def undecayed(self) -> Iterable[Tensor]:
        return [self.w, self.s, *([self.anchors.points] if "metric" in self.context.terms else [])]

    def _exact_ratio(self, x: Tensor) -> Tensor:
        drawn = torch.randint(len(self._unlabelled), (_UNLABELLED_ROWS,), device=x.device)
        labelled, unlabelled = (
            losses.exact_ratio(functional.linear(z, self.s, self.beta).softmax(-1))
            for z in (self.standardizer(x), self._unlabelled[drawn])
        )
        return torch.lerp(unlabelled, labelled, self._labelled_share)
