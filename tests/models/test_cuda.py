"""What only a GPU can show. Without CUDA these run on the second device, under `pytest --device gpu`."""

import numpy as np
import pytest
import safetensors.torch
import torch

import models
from models.methods.mlp import Mlp
from models.train import optimizer
from tests import tiny

pytestmark = pytest.mark.gpu

MODES = ("head", "top", "lora", "all")
PROMPTS = ("soft", "p_tuning", "ptr")
LEARNING = [name for name, method in tiny.HEADS.items() if method.fit != "none"]
CLOZE = [name for name in LEARNING if models.METHODS[name].cloze]
SHORT = {"epochs": 2, "batch_size": 8, "lr": 1e-3, "encoder_lr": 1e-3, "eval_indices": 20}


def case(*, long=False, **settings):
    name = "-".join(map(str, settings.values()))
    return pytest.param(settings, id=name, marks=[pytest.mark.long] if long else [])


def combinations():
    """All are here. Those that are not `long` hold each pair of method, mode and prompt."""
    yield case(method="zero_shot")
    for method in LEARNING:
        yield from (case(method=method, train=train) for train in MODES[method == "contrastive" :])
    for m, method in enumerate(CLOZE):
        for p, prompt in enumerate(PROMPTS):
            for t, train in enumerate(MODES):
                yield case(method=method, train=train, prompt=prompt, long=t != (m + p) % len(MODES))
    yield case(method="tara_tml", ratio_form="exact", tara_form="paper", init="xavier")
    yield case(method="prompt", verbalizer="kpt", prior_correction=True, class_frequencies="estimated")
    yield case(method="epinet", epinet_form="concat", acquire="bald", acquire_labels=4, acquire_rounds=2)
    yield case(method="mlp", family="mpnet", train="lora", select_epoch="best", select_metric="nll")
    yield case(method="probe", family="sentence", layer_means=True)
    yield case(method="prototype", family="mpnet", layer_means=True, unlabelled=True, calibrate="temperature")
    yield case(method="epinet", family="mpnet", on_top_of="contrastive", train="top", head_epochs=1)
    yield case(method="mlp", class_weight="balanced", acquire="diverse_margin", acquire_labels=1)


@pytest.fixture(scope="module")
def small():
    return tiny.toy_task(train=3, others=3, pool=3)


@pytest.fixture(scope="module")
def resolve(encoder):
    """Resolves as for a GPU. Dropout is off, since the devices draw different masks."""

    def config(family="roberta", **settings):
        return models.resolve({"encoder": encoder(family, dropout=0.0), **SHORT, **settings}, gpu=True)

    return config


def assert_equals_the_cpu(config, task, device):
    there, here = (models.run_trial(config, task, seed=1, device=where) for where in (device, "cpu"))
    np.testing.assert_allclose(there.predictions.probabilities, here.predictions.probabilities, atol=1e-4)
    assert there.validation["nll"] == pytest.approx(here.validation["nll"], abs=1e-4)
    assert [e["loss"] for e in there.curves] == pytest.approx([e["loss"] for e in here.curves], 1e-4, 1e-4)


@pytest.mark.parametrize("settings", list(combinations()))
def test_a_trial_in_fp32_equals_the_cpus(resolve, small, device, settings):
    assert_equals_the_cpu(resolve(precision="fp32", **settings), small, device)


def test_where_triton_fails_torchs_kernel_makes_the_update(resolve, small, device, monkeypatch):
    if device != "cuda":
        pytest.skip("only CUDA compiles")

    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(optimizer, "_compiled_adamw", fail)
    monkeypatch.setattr(optimizer, "can_compile", optimizer.can_compile.__wrapped__)
    assert_equals_the_cpu(resolve(precision="fp32", method="prompt", train="all"), small, device)


PLANTED = {
    "a constant of the host": (lambda logits: logits + torch.zeros(logits.shape[-1]), "same device"),
    "a visit to numpy": (lambda logits: logits - float(logits.detach().numpy().max()), "numpy"),
    "a generator of the host": (
        lambda logits: logits + 0 * torch.rand(1, generator=torch.Generator(), device=logits.device),
        "generator",
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_bug_that_a_cpu_forgives_fails_the_trial(resolve, small, device, monkeypatch, bug):
    (spoil, message), forward = PLANTED[bug], Mlp.forward
    monkeypatch.setattr(
        Mlp, "forward", lambda *given: (o := forward(*given))._replace(logits=spoil(o.logits))
    )
    config = resolve(method="mlp")
    assert models.run_trial(config, small, seed=0, device="cpu").epochs_run == 2
    with pytest.raises((RuntimeError, TypeError), match=message):
        models.run_trial(config, small, seed=0, device=device)


@pytest.mark.parametrize(
    "settings",
    [
        *(
            case(method=method, train=MODES[1 + place % 3])
            for place, method in enumerate(LEARNING)
            if method != "prototype"
        ),
        *(case(method="tara_tml", prompt=prompt) for prompt in ("soft", "p_tuning")),
        case(method="prompt", prompt="ptr", train="all"),
        *(case(method="mlp", family=family, train="all") for family in tiny.FAMILIES[1:]),
    ],
)
def test_in_the_default_precision_a_trial_stays_near_fp32_and_survives_saving(
    resolve, small, device, tmp_path, settings
):
    config = resolve(**settings)
    default, exact = (
        models.run_trial(each, small, seed=1, device=device)
        for each in (config, resolve(precision="fp32", **settings))
    )
    probabilities = default.predictions.probabilities
    assert 0 < np.abs(probabilities - exact.predictions.probabilities).max() < 0.1
    models.save_model(tmp_path / "model", config, small.labels, default.weights(), {})
    for where in (device, "cpu"):
        answers = models.load_model(tmp_path / "model", where).predict(small.test.texts)
        np.testing.assert_allclose(answers.probabilities, probabilities, atol=0.05)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_and_keeps_the_ball_in_full_precision(resolve, small, device, precision):
    config = resolve(method="tara_tml", train="all", precision=precision, epochs=5)
    outcome = models.run_trial(config, small, seed=0, device=device)
    assert outcome.curves[-1]["loss_classification"] < outcome.curves[0]["loss_classification"]
    assert safetensors.torch.load(outcome.weights())["head.anchors.points"].dtype == torch.float64


@pytest.mark.parametrize("pooling", ["mask", "mean"])
def test_features_equal_the_cpus(configure, task, device, pooling):
    recipe = configure(pooling=pooling).recipes[0]
    there, here = (models.encode(recipe, task.test.texts, where) for where in (device, "cpu"))
    np.testing.assert_allclose(there, here, atol=1e-4)


def test_trials_give_their_gpu_memory_back(run, device):
    if device != "cuda":
        pytest.skip("only CUDA keeps an account of its memory")

    def allocated_after(trials):
        for seed in range(trials):
            run(method="prompt", train="all", epochs=1, seed=seed)
        return torch.cuda.memory_allocated()

    assert allocated_after(2) >= allocated_after(4)
