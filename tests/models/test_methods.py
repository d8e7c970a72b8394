"""Heads and loss terms against their equations."""

import math

import geoopt
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import models
from models.methods import losses
from models.methods.logistic import fit_logistic
from models.methods.poincare import Ball
from models.methods.tara import EuclideanAnchors, PoincareAnchors
from models.train.model import Classifier
from tests import tiny
from tests.models.inside import fitted

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def head(configure):
    return lambda **settings: Classifier(configure(**settings), tiny.LABELS, CPU).head


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orth_and_its_gradient_equal_the_plain_formula(shape):
    w = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(losses.orth(w), (torch.linalg.svdvals(w) ** 2 - 1).square().sum())
    assert torch.autograd.gradcheck(lambda w: 0.3 * losses.orth(w), w)


def test_both_ratio_terms_equal_their_formulas():
    assert float(losses.ratio(torch.tensor([[3.0, 4.0], [0.0, 1.0], [0.0, 0.0]]))) == 24**2 + 0 + 1
    assert float(losses.exact_ratio(torch.tensor([[1.0, 0.0], [0.5, 0.5]]))) == (0.25 + 0.25 + 0) / 2
    assert torch.autograd.gradcheck(losses.ratio, torch.randn(3, 4, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("curvature", [1.0, 0.25])
def test_the_poincare_distance_equals_the_papers_equation_10(curvature):
    anchors = PoincareAnchors(3, 5, curvature)
    points = 0.8 * torch.rand(6, 5, dtype=torch.float64) / math.sqrt(5)
    u, v = math.sqrt(curvature) * points[:, None], math.sqrt(curvature) * anchors.points.data[None]
    gap = (u - v).square().sum(-1) / ((1 - u.square().sum(-1)) * (1 - v.square().sum(-1)))
    expected = torch.acosh(1 + 2 * gap) / math.sqrt(curvature)
    torch.testing.assert_close(anchors(anchors.ball.logmap0(points)), expected)


@pytest.mark.parametrize("curvature", [1.0, 0.3, 4.0])
@pytest.mark.parametrize(("length", "spread"), [(0.3, 0.1), (1, 0.3), (10, 0.3), (1, 5), (10, 5)])
def test_the_ball_equals_geoopts_up_to_its_boundary(curvature, length, spread):
    ours, theirs = Ball(curvature), geoopt.PoincareBall(torch.tensor(curvature, dtype=torch.float64))
    h, (x, u, v) = length * torch.randn(5, 6).double(), torch.randn(3, 3, 6).double()
    x, u, pull = theirs.projx(spread * x / math.sqrt(curvature)), u / 10, torch.randn(5, 3).double()

    def found(ball, distances):
        inputs = h.clone().requires_grad_(), x.clone().requires_grad_()
        between = distances(*inputs)
        steps = ball.egrad2rgrad(x, u), ball.component_inner(x, u), *ball.retr_transp(x, u, v)
        return between, *torch.autograd.grad(between, inputs, pull), *steps

    expected = found(theirs, lambda h, x: theirs.dist(theirs.expmap0(h)[:, None], x[None]))
    torch.testing.assert_close(found(ours, ours.distances), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", ["poincare", "euclidean"])
@pytest.mark.parametrize("anchor", [0.0, 0.3, 0.5])
@pytest.mark.parametrize("point", [0.0, 0.3, math.atanh(0.6) / 2, 1e6])
def test_the_origin_the_boundary_and_identical_points_give_finite_loss_and_gradients(kind, anchor, point):
    anchors = PoincareAnchors(2, 4, 1.0) if kind == "poincare" else EuclideanAnchors(2, 4)
    anchors.points.data[0] = anchor
    h = torch.full((2, 4), point, requires_grad=True)
    loss = losses.metric(anchors(h), torch.tensor([0, 1]))
    loss.backward()
    assert all(tensor.isfinite().all() for tensor in (loss, h.grad, anchors.points.grad))


def test_anchors_stay_in_the_ball_and_in_full_precision_under_a_huge_rate(configure, task):
    config = configure(method="tml", train="top", precision="bf16", lr=5.0, epochs=2, batch_size=16)
    points = fitted(config, task).head.anchors.points
    assert points.dtype == torch.float64
    assert 0.5 < points.norm(dim=1).max() < 1


@pytest.mark.parametrize(("method", "count"), [("tml", 2), ("proxy_nca", 4)])
def test_tml_has_an_anchor_a_coarse_class_and_proxy_nca_one_a_fine_class(head, method, count):
    anchors = head(method=method).anchors
    assert len(anchors.points) == count
    assert isinstance(anchors, PoincareAnchors) == (method == "tml")


@pytest.mark.parametrize("form", ["paper", "product", "residual", "residual_product"])
def test_each_form_of_tara_equals_its_equation(head, form):
    tara, x = head(method="tara", tara_form=form, directions=5), torch.randn(3, 32)
    (decoder,) = tara.decoder
    if form.startswith("residual"):
        torch.testing.assert_close(tara(x[:, None]).h, x)
        torch.nn.init.normal_(decoder.weight)
    wx, sx = x @ tara.w.T, x @ tara.s.T + tara.beta
    expected = {
        "paper": decoder(wx.softmax(1) * sx.softmax(1)),
        "product": decoder(wx * sx),
        "residual": x + decoder(25 * wx.softmax(1) * sx.softmax(1)),
        "residual_product": x + decoder(wx * sx),
    }
    torch.testing.assert_close(tara(x[:, None]).h, expected[form])


def test_each_init_starts_w_and_s_as_its_name_says(head):
    starts = {
        init: head(method="tara", init=init, directions=16)
        for init in ("gaussian", "xavier", "eye", "orthogonal")
    }
    for matrix in ("w", "s"):
        gaussian, xavier, eye, orthogonal = (getattr(start, matrix).data for start in starts.values())
        assert float(gaussian.std()) == pytest.approx(32**-0.5, rel=0.1)
        assert float(xavier.abs().max()) == pytest.approx(math.sqrt(6 / 48), rel=0.02)
        assert torch.equal(eye, torch.eye(16, 32))
        torch.testing.assert_close(orthogonal @ orthogonal.T, torch.eye(16))


@pytest.mark.parametrize("form", ["concat", "projected"])
def test_the_epinet_equals_one_that_repeats_the_features_for_each_index(head, form):
    epinet = head(method="epinet", epinet_form=form, index_size=3, eval_indices=4, prior_scale=2.0)
    for network in (epinet.learned, epinet.prior):
        torch.nn.init.normal_(network.output.bias)
    x = torch.randn(5, 32)

    def plain(network, z):
        hidden = network.hidden(torch.cat([x, z.expand(5, -1)], 1)).relu()
        out = hidden @ network.output.weight.flatten(0, -2).T + network.output.bias.flatten()
        return out if form == "concat" else out.view(5, 4, 3) @ z / math.sqrt(3)

    base = epinet.output(epinet.hidden(x).relu())
    expected = [base + plain(epinet.learned, z) + 2 * plain(epinet.prior, z) for z in epinet.indices]
    torch.testing.assert_close(epinet(x[:, None]).logits, torch.stack(expected))
    assert (epinet.indices.min() >= 0) == (form == "concat")


def test_only_the_base_network_sends_gradients_to_the_encoder(head):
    epinet, x = head(method="epinet").train(), torch.randn(3, 1, 32, requires_grad=True)
    (whole,) = torch.autograd.grad(epinet(x).logits.mean(0).sum(), x)
    (base,) = torch.autograd.grad(epinet.base(x.flatten(1)).logits.sum(), x)
    torch.testing.assert_close(whole, base)


@pytest.mark.parametrize(("rows", "penalty"), [(15, 1.0), (200, 1.0), (200, 100.0), (20_000, 100.0)])
def test_the_exact_fit_equals_scikit_learns_logistic_regression(rows, penalty):
    labels = torch.arange(rows) % 3
    x = torch.randn(rows, 20) @ torch.randn(20, 20) / 4 + 0.3 * labels[:, None] + 1
    origin, units = torch.randn(1, 20), 0.5 + torch.rand(1, 20)
    weight, bias = fit_logistic(x / units + origin, origin, units, labels, torch.zeros(rows, 3), penalty)
    reference = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=2000).fit(x.double(), labels)
    new = torch.randn(30, 20) + 1
    np.testing.assert_allclose((new @ weight.T + bias).softmax(1), reference.predict_proba(new), atol=5e-3)


@pytest.mark.parametrize("x", [torch.ones(1, 6), torch.ones(9, 6), torch.eye(3, 6)])
def test_the_exact_fit_is_finite_on_one_row_equal_rows_or_an_absent_class(x):
    labels, offset = torch.zeros(len(x), dtype=torch.int64), torch.zeros(len(x), 3)
    weight, bias = fit_logistic(x, torch.zeros(1, 6), torch.ones(1, 6), labels, offset, 1.0)
    assert ((x @ weight.T + bias).softmax(1)[:, 0] > 0.9).all()


def test_blend_is_the_probe_at_weight_zero_and_the_centred_zero_shot_scores_under_a_huge_penalty(run, task):
    np.testing.assert_allclose(
        run(method="blend", blend_weight=0).predictions.probabilities,
        run(method="probe").predictions.probabilities,
        atol=1e-5,
    )
    no_pool = models.Task(task.labels, task.train, task.validation, task.test)
    np.testing.assert_allclose(
        run(method="blend", penalty=1e9).predictions.probabilities,
        run(method="zero_shot", prior_correction=True, task=no_pool).predictions.probabilities,
        atol=0.01,
    )
