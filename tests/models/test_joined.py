"""Adapters and learned prompts of many trials in one pass, against each trial alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import models
from models.encoders.attention import attention_keeping
from models.encoders.batch import Batch
from models.encoders.loading import frozen_copy, load_pretrained
from models.encoders.masks import Masks, Site
from models.encoders.template import load_template
from models.prompts.learned import PTuning
from models.streams import Streams
from models.train.live_reader import LiveInputs, LiveReader
from tests import tiny

ROWS = 12
MODES = {
    "lora": {"train": "lora"},
    "lora of a mean": {"train": "lora", "method": "mlp", "pooling": "mean"},
    "soft": {"prompt": "soft"},
    "p_tuning and lora": {"prompt": "p_tuning", "train": "lora", "prompt_length": 3},
    "two templates": {"train": "lora", "prompt": "ptr", "template": ["{text} {mask}", "{mask} it {text}"]},
}


class Group:
    """Trials that differ in their texts, seeds, parameters and `lora_alpha`."""

    def __init__(self, folder, device, trials=3, **settings):
        self.readers, self.inputs = [], []
        for trial in range(trials):
            config = models.resolve(
                {"encoder": folder, "method": "prompt", "lora_alpha": 4 + 3 * trial, **settings}
            )
            torch.manual_seed(trial)
            reader = LiveReader(config, torch.device(device)).train()
            for parameter in self.trained(reader).values():
                parameter.data += 0.05 * torch.randn(parameter.shape).to(device)
            # The second trial's long text makes the group's rows wider than the others' are alone.
            texts = tiny.toy_rows(ROWS // 4, trial)[0]
            texts[0] += " the day" * 35 * (trial == 1)
            self.readers.append(reader)
            self.inputs.append(reader.inputs(models.Rows(texts, np.zeros(ROWS, np.int64)), training=True))
        own = [self.trained(reader) for reader in self.readers]
        # Not contiguous, as views of one buffer are not.
        self.parameters = {
            name: torch.stack([one[name].detach() for one in own], -1).movedim(-1, 0).requires_grad_()
            for name in own[0]
        }
        self.positions = np.array(
            [[0, *np.random.default_rng(n).permutation(ROWS)[:4]] for n in range(trials)]
        )

    @staticmethod
    def trained(reader):
        return {name: parameter for name, parameter in reader.named_parameters() if parameter.requires_grad}

    def join(self):
        return LiveInputs.join(self.inputs, self.parameters)

    def streams(self):
        return Streams([torch.Generator().manual_seed(100 + n).get_state() for n in range(len(self.inputs))])


def loss(features):
    return (features * torch.linspace(-1, 1, features.shape[-1], device=features.device)).sin().sum()


def assert_joined_equals_alone(group):
    joined, streams = group.join(), group.streams()
    steps = [joined.take(group.positions, streams) for _ in range(2)]
    loss(steps[1]).backward()
    for trial, (reader, inputs) in enumerate(zip(group.readers, group.inputs, strict=True)):
        torch.manual_seed(100 + trial)
        for step in steps:
            alone = inputs.take(group.positions[trial])
            torch.testing.assert_close(step[trial].cpu(), alone.cpu(), atol=2e-5, rtol=0)
        loss(alone).backward()
        for name, parameter in group.trained(reader).items():
            torch.testing.assert_close(
                group.parameters[name].grad[trial].cpu(), parameter.grad.cpu(), atol=1e-4, rtol=1e-4
            )
    return steps


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_a_joined_trial_has_the_features_and_gradients_that_it_has_alone(encoder, device, family, mode):
    first, second = assert_joined_equals_alone(Group(encoder(family), device, **MODES[mode]))
    drops = MODES[mode].get("train") == "lora"
    assert bool((first - second).abs().max() > 0.01) == drops


@pytest.mark.parametrize("family", ["distilbert", "albert"])
def test_encoders_with_other_dropout_sites_and_shared_layers_join_too(encoder, device, family):
    assert_joined_equals_alone(Group(encoder(family), device, train="lora"))


@pytest.fixture(scope="module")
def library_encoder(encoder, tmp_path_factory):
    """Gives the folder of another family's tiny encoder, with BERT's tokenizer."""

    def build(family, **shape):
        folder, bert = tmp_path_factory.mktemp(family), Path(encoder("bert"))
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).write_bytes((bert / name).read_bytes())
        shape |= {"vocab_size": json.loads((bert / "config.json").read_text())["vocab_size"]}
        shape |= {
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, pad_token_id=0, initializer_range=0.1, **shape)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        return str(folder)

    return build


def test_modernbert_joins_with_dropout_inside_its_fused_attention(library_encoder, device):
    rates = {"attention_dropout": 0.2, "mlp_dropout": 0.1, "embedding_dropout": 0.3}
    folder = library_encoder("modernbert", local_attention=8, **rates)
    first, second = assert_joined_equals_alone(Group(folder, device, method="mlp", train="lora"))
    assert (first - second).abs().max() > 0.01


def test_modernberts_masks_make_no_step_wait(library_encoder, second):
    group = Group(library_encoder("modernbert", local_attention=8), "gpu", method="mlp", train="lora")
    joined = group.join()
    with second.counting() as count:
        loss(joined.take(group.positions, group.streams())).backward()
    assert count.launches > 0 == count.waits


def test_an_encoder_that_drops_from_a_table_of_all_texts_runs_alone_on_a_gpu(library_encoder, second):
    folder = library_encoder("deberta-v2", relative_attention=True, pos_att_type=["c2p"], share_att_key=True)
    group = Group(folder, "gpu", method="mlp", train="lora")
    with pytest.raises(NotImplementedError, match="dropout or adapters"):
        group.join()
    loss(group.inputs[0].take(group.positions[0])).backward()
    assert all(p.grad.abs().max() > 0 for p in group.trained(group.readers[0]).values())


@pytest.mark.parametrize("train", ["top", "all"])
def test_trials_that_train_the_encoders_own_weights_are_not_joined(configure, task, train):
    inputs = LiveReader(configure(train=train), torch.device("cpu")).inputs(task.train)
    with pytest.raises(NotImplementedError, match="own weights"):
        LiveInputs.join([inputs, inputs], {})


@pytest.mark.parametrize("mode", ["lora of a mean", "p_tuning and lora", "two templates"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_joined_reading_gives_each_trial_what_the_cpu_gives_it_alone(
    encoder, device, monkeypatch, family, mode
):
    expected = [inputs.read() for inputs in Group(encoder(family), "cpu", **MODES[mode]).inputs]
    for budget in ("_CPU_TOKENS", "_GPU_TOKENS"):
        monkeypatch.setattr(f"models.encoders.batching.{budget}", 200)
    group = Group(encoder(family), device, **MODES[mode])
    features = group.join().read()
    torch.testing.assert_close(features.cpu(), torch.stack(expected), atol=2e-5, rtol=0)
    assert not features.requires_grad
    assert group.readers[0].training


def test_the_parameters_are_read_anew_at_every_pass(encoder, device):
    group = Group(encoder(), device, **MODES["p_tuning and lora"], precision="bf16")
    joined = group.join()
    before = joined.read()
    with torch.no_grad():
        for parameter in group.parameters.values():
            parameter[1] *= 1.5
    changed = (joined.read() != before).flatten(1).any(1)
    assert changed.tolist() == [False, True, False]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("train", ["lora", "all"])
def test_no_two_parameters_share_the_memory_of_their_gradients(encoder, device, train, precision):
    group = Group(encoder(), device, 1, prompt="p_tuning", train=train, precision=precision)
    loss(group.inputs[0].take(group.positions[0])).backward()
    gradients = [parameter.grad for parameter in group.trained(group.readers[0]).values()]
    for number, gradient in enumerate(gradients):
        gradient.fill_(number)
    assert all(bool((gradient == number).all()) for number, gradient in enumerate(gradients))


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_one_trials_divergence_reaches_no_other(encoder, device, family, poison):
    def others(group):
        features = group.join().take(group.positions, group.streams())
        gradients = torch.autograd.grad(loss(features), list(group.parameters.values()))
        return features[0].isfinite().any(), [
            own[1:].cpu() for own in (features, group.join().read(), *gradients)
        ]

    group = Group(encoder(family), device, **MODES["p_tuning and lora"])
    _, healthy = others(group)
    with torch.no_grad():
        for parameter in group.parameters.values():
            parameter[0] = poison
    finite, beside = others(group)
    assert not finite
    assert all(map(torch.equal, healthy, beside))


def test_reading_halves_what_does_not_fit(encoder, second):
    joined = Group(encoder(), "gpu", train="lora").join()
    roomy = joined.read()
    with second.out_of_memory_at("addmm", times=2) as shortage:
        torch.testing.assert_close(joined.read().cpu(), roomy.cpu(), atol=2e-5, rtol=0)
    assert shortage.raised == 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("mode", ["lora", "soft", "p_tuning and lora"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_sixteen_trials_cost_only_their_draws_more_than_one_and_never_wait(
    encoder, second, family, mode, precision
):
    def step(trials):
        group = Group(encoder(family), "gpu", trials, **MODES[mode], precision=precision)
        joined, parameters = group.join(), list(group.parameters.values())
        with second.counting() as count:
            torch.autograd.grad(joined.take(group.positions, group.streams()).sum(), parameters)
        return count

    one, many = step(1), step(16)
    assert many.waits == one.waits == 0
    assert many.launches <= one.launches + 2 * 15 + 4


@pytest.mark.parametrize("family", ["roberta", "albert", "mpnet"])
def test_dropout_on_a_gpu_spreads_the_features_as_on_a_cpu(encoder, second, family):
    def draws(device):
        [inputs] = Group(encoder(family), device, 1, train="lora").inputs
        return inputs.take(np.zeros(600, np.int64)).detach().cpu()[:, 0]

    ours, expected = draws("gpu"), draws("cpu")
    assert float(ours.var(0).mean()) == pytest.approx(float(expected.var(0).mean()), rel=0.06)
    assert ((ours.mean(0) - expected.mean(0)).abs() < expected.std(0) / 4).all()


@pytest.mark.parametrize("family", ["roberta", "distilbert", "albert", "mpnet"])
def test_every_dropout_of_an_adapted_encoder_takes_a_mask_that_was_drawn(
    encoder, second, monkeypatch, family
):
    group, made, build = Group(encoder(family), "gpu", 1, train="lora"), [], Masks.__init__
    assert group.readers[0].dropout_sites
    monkeypatch.setattr(Masks, "__init__", lambda masks, *given: made.append(masks) or build(masks, *given))
    with second.counting() as count:
        group.inputs[0].take(group.positions[0])
    assert count.operators["bernoulli_"] == len(group.readers[0].dropout_sites) <= 3
    assert not count.operators["native_dropout"]
    assert all(made[0].take(site) is None for site in group.readers[0].dropout_sites)


@pytest.mark.parametrize("allowed", [None, torch.ones(5, 5, dtype=torch.bool).tril()])
def test_attention_with_a_given_mask_equals_torchs_with_that_dropout(allowed):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 4, 5, 8)
    attend = torch.nn.functional.scaled_dot_product_attention
    torch.manual_seed(1)
    kept = torch.nn.functional.dropout(torch.ones(2, 4, 5, 5), 0.3)
    torch.manual_seed(1)
    expected = attend(query, key, value, allowed, 0.3)
    torch.testing.assert_close(attention_keeping(query, key, value, allowed, kept), expected)


def test_masks_drop_each_element_apart_at_their_sites_rates(second):
    lengths, width = [30, 20, 50, 40], 50
    starts = np.cumsum([0, *lengths[:-1]])
    grid = np.array(
        [start + np.minimum(np.arange(width), n - 1) for start, n in zip(starts, lengths, strict=True)]
    )
    states, pairs = Site(False, 64, 0.1), Site(True, 4, 0.4)
    masks = Masks({states: 2, pairs: 2}, [1, 2], lengths, grid, torch.float32, second.DEVICE)
    for site in (states, pairs):
        first, later = (masks.take(site).cpu() for _ in range(2))
        assert masks.take(site) is None
        assert first.unique().tolist() == pytest.approx([0, 1 / (1 - site.rate)])
        one, other = (m[..., :20, :20] if site.pairs else m[:, :20] for m in (first, later))
        assert float((one == 0).float().mean()) == pytest.approx(site.rate, abs=0.02)
        for neighbour in (other, *(one.roll(1, axis) for axis in range(one.ndim))):
            assert torch.stack([one.flatten(), neighbour.flatten()]).corrcoef()[0, 1].abs() < 0.05


def test_p_tuning_gives_what_torchs_lstm_gives():
    torch.manual_seed(0)
    prompts = [PTuning(torch.zeros(5, 24), 6) for _ in range(2)]
    names = dict(prompts[0].named_parameters())
    stacked = {name: torch.stack([own.get_parameter(name) for own in prompts]) for name in names}
    expected = [own.mlp(own.lstm(own.inputs)[0]) for own in prompts]
    torch.testing.assert_close(prompts[0](stacked), torch.stack(expected))


@pytest.mark.parametrize("family", ["roberta", "albert", "mpnet"])
def test_adapters_have_pefts_names_start_and_results(configure, family):
    peft = pytest.importorskip("peft")
    config, cpu = configure(family, train="lora", lora_rank=3, lora_alpha=5), torch.device("cpu")
    pretrained = load_pretrained(config.live_encoder, cpu)
    theirs = torch.nn.ModuleDict({"network": frozen_copy(pretrained.network)})
    torch.manual_seed(0)
    targets = ["q", "v"] if family == "mpnet" else ["query", "value"]
    peft.inject_adapter_in_model(peft.LoraConfig(r=3, lora_alpha=5, target_modules=targets), theirs.network)
    state = torch.get_rng_state()
    torch.manual_seed(0)
    ours = LiveReader(config, cpu)
    assert torch.equal(state, torch.get_rng_state())
    assert list(Group.trained(ours)) == list(Group.trained(theirs))
    for own, other in zip(Group.trained(ours).values(), Group.trained(theirs).values(), strict=True):
        assert torch.equal(own, other)
        own.data = other.data = torch.randn_like(own) / 5

    texts = tiny.toy_rows(2)[0]
    batch = Batch(load_template(config.inputs[0]).fill(texts), cpu)
    torch.testing.assert_close(ours.of(texts), theirs.network.eval()(pretrained.words[batch.ids], batch))
