"""The encoders of many trials in one pass, against each trial alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import models
from models.encoders.attention import attention_keeping
from models.encoders.batch import Batch
from models.encoders.masks import Masks, Site
from models.encoders.template import Tokens, load_template
from models.prompts.learned import first_prompt, prompt_vectors
from models.streams import Stream
from tests import tiny
from tests.models.inside import Stepping

ROWS = 12
MODES = {
    "lora": {"train": "lora"},
    "lora of a mean": {"train": "lora", "method": "mlp", "pooling": "mean"},
    "all": {"train": "all"},
    "top": {"train": "top", "top_layers": 1},
    "soft": {"prompt": "soft"},
    "p_tuning and lora": {"prompt": "p_tuning", "train": "lora", "prompt_length": 3},
    "two templates": {"train": "lora", "prompt": "ptr", "template": ["{text} {mask}", "{mask} it {text}"]},
}


class Group(Stepping):
    """Trials that differ in their texts, seeds, parameters and `lora_alpha`."""

    def __init__(self, folder, device, numbers=range(3), moved=0.05, **settings):
        trials = []
        for trial in numbers:
            own = {"encoder": folder, "method": "prompt", "lora_alpha": 4 + 3 * trial, **settings}
            # The second trial's long text makes the group's rows wider than the others' are alone.
            texts = tiny.toy_rows(ROWS // 4, trial)[0]
            texts[0] += " the card" * 35 * (trial == 1)
            rows = models.Rows(texts, np.zeros(ROWS, np.int64))
            trials.append(models.TrialSpec(models.resolve(own), models.Task(tiny.LABELS, rows, rows), trial))
        super().__init__(trials, device)
        self.tensors = {name: own for name, own in self.stack.reader.tensors.items() if own.requires_grad}
        for name, stacked in self.tensors.items():
            for trial, own in zip(numbers, stacked.detach(), strict=True):
                noise = torch.randn(own.shape, generator=torch.Generator().manual_seed(trial))
                own += moved * (name != "rows.vectors") * noise.to(own)
        self.positions = np.array([[0, *np.random.default_rng(n).permutation(ROWS)[:4]] for n in numbers])

    def step(self, epoch=0):
        """The features, whose gradients it leaves."""
        features = self.features(self.positions, epoch)
        direction = torch.linspace(-1, 1, features.shape[-1], device=features.device)
        self.backward((features * direction).sin().flatten(1).sum(1))
        return features.detach()


def assert_joined_equals_alone(folder, device, **settings):
    group = Group(folder, device, **settings)
    features, gradients = group.step().cpu(), group.gradients()
    for trial in range(3):
        alone = Group(folder, device, [trial], **settings)
        torch.testing.assert_close(features[trial], alone.step()[0].cpu(), atol=2e-5, rtol=0)
        for name, [own] in alone.gradients().items():
            found = gradients[name][trial][: len(own)]
            torch.testing.assert_close(found.cpu(), own.cpu(), atol=1e-4, rtol=1e-4, msg=name)
    assert any(gradient.abs().max() > 0 for gradient in gradients.values())
    return features, group.step(epoch=1).cpu()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_a_joined_trial_has_the_features_and_gradients_that_it_has_alone(encoder, device, family, mode):
    first, second = assert_joined_equals_alone(encoder(family), device, **MODES[mode])
    drops = "train" in MODES[mode]
    assert bool((first - second).abs().max() > 0.01) == drops


@pytest.mark.parametrize("family", ["distilbert", "albert"])
@pytest.mark.parametrize("train", ["lora", "all"])
def test_encoders_with_other_dropout_sites_and_shared_layers_join_too(encoder, device, family, train):
    assert_joined_equals_alone(encoder(family), device, train=train)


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
    first, second = assert_joined_equals_alone(folder, device, method="mlp", train="lora")
    assert (first - second).abs().max() > 0.01


def test_modernberts_masks_make_no_step_wait(library_encoder, second):
    group = Group(library_encoder("modernbert", local_attention=8), "gpu", method="mlp", train="lora")
    group.step()  # The first finds where dropout acts.
    with second.counting() as count:
        group.step()
    assert count.launches > 0 == count.waits


def test_an_encoder_that_drops_from_a_table_of_all_texts_runs_alone(library_encoder, device):
    folder = library_encoder("deberta-v2", relative_attention=True, pos_att_type=["c2p"], share_att_key=True)
    with pytest.raises(NotImplementedError, match="dropout or adapters"):
        Group(folder, device, method="mlp", train="lora").step()
    alone = Group(folder, device, [0], method="mlp", train="lora")
    first = alone.step()
    assert all(own.abs().max() > 0 for name, own in alone.gradients().items() if name in alone.tensors)
    assert torch.allclose(first, alone.step(), atol=1e-5) and not torch.allclose(
        first, alone.step(1), atol=0.01
    )


@pytest.mark.parametrize("mode", ["lora of a mean", "p_tuning and lora", "two templates", "all", "top"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_joined_reading_gives_each_trial_what_the_cpu_gives_it_alone(
    encoder, device, monkeypatch, family, mode
):
    expected = [Group(encoder(family), "cpu", [trial], **MODES[mode]).texts.read() for trial in range(3)]
    for budget in ("_CPU_TOKENS", "GPU_TOKENS"):
        monkeypatch.setattr(f"models.encoders.batching.{budget}", 100)
    features = Group(encoder(family), device, **MODES[mode]).texts.read()
    torch.testing.assert_close(features.cpu(), torch.cat(expected), atol=2e-5, rtol=0)
    assert not features.requires_grad


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("mode", ["p_tuning and lora", "all"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_one_trials_divergence_reaches_no_other(encoder, device, family, mode, poison):
    def others(group):
        features = group.step()
        found = features, group.texts.read(), *group.gradients().values()
        return features[0].isfinite().any(), [own[1:].cpu() for own in found]

    _, healthy = others(Group(encoder(family), device, **MODES[mode]))
    group = Group(encoder(family), device, **MODES[mode])
    for tensor in group.tensors.values():
        tensor.detach()[0] = poison
    finite, beside = others(group)
    assert not finite
    # CUDA adds up the gradients of a repeated word in any order.
    torch.testing.assert_close(healthy, beside, **({} if device == "cuda" else {"atol": 0, "rtol": 0}))


def test_reading_halves_what_does_not_fit(encoder, second):
    texts = Group(encoder(), "gpu", train="lora").texts
    roomy = texts.read()
    with second.out_of_memory_at("addmm", times=2) as shortage:
        torch.testing.assert_close(texts.read().cpu(), roomy.cpu(), atol=2e-5, rtol=0)
    assert shortage.raised == 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("mode", ["lora", "soft", "p_tuning and lora"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_sixteen_trials_cost_only_their_draws_more_than_one_and_never_wait(
    encoder, second, family, mode, precision
):
    def step(trials):
        group = Group(encoder(family), "gpu", range(trials), **MODES[mode], precision=precision)
        with second.counting() as count:
            group.step()
        return count

    one, many = step(1), step(16)
    assert many.waits == one.waits == 0
    assert many.launches <= one.launches + 2 * 15 + 4


@pytest.mark.parametrize("family", ["roberta", "distilbert", "albert", "mpnet"])
def test_dropout_spreads_the_features_as_the_librarys_does(encoder, device, family):
    group = Group(encoder(family), device, [0], moved=0, train="all")
    ours = group.features(np.zeros((1, 4000), np.int64)).detach().cpu()[0, :, 0]
    text = group.members[0].inputs("train")[0]
    torch.manual_seed(0)
    library = transformers.AutoModel.from_pretrained(encoder(family)).train()
    expected = library(torch.tensor([text.ids] * 4000)).last_hidden_state[:, text.reads[0]].detach()
    assert float(ours.var(0).mean()) == pytest.approx(float(expected.var(0).mean()), rel=0.06)
    assert ((ours.mean(0) - expected.mean(0)).abs() < expected.std(0) / 4).all()


@pytest.mark.parametrize("mode", ["lora", "top", "all"])
@pytest.mark.parametrize("family", ["roberta", "distilbert", "mpnet"])
def test_every_dropout_takes_a_mask_that_was_drawn(encoder, second, monkeypatch, family, mode):
    group, made, build = Group(encoder(family), "gpu", [0], **MODES[mode]), [], Masks.__init__
    monkeypatch.setattr(
        Masks, "__init__", lambda masks, *given: made.append((masks, given[0])) or build(masks, *given)
    )
    with second.counting() as count:
        group.step()
    [(masks, sites)] = made
    assert 0 < count.operators["bernoulli_"] == len(sites) <= 3
    assert not count.operators["native_dropout"]
    assert all(masks.take(site) is None for site in sites)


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


def test_masks_drop_each_element_apart_at_their_sites_rates(device):
    where, texts = torch.device(device), [[Tokens((5,) * n, ()) for n in own] for own in ([30, 20], [50, 40])]
    batch = Batch(texts, [0, 50, 0, 50], 100, 50)
    Batch.send([batch], where)
    states, pairs = Site(False, 64, 0.1), Site(True, 4, 0.4)
    masks = Masks({states: 2, pairs: 2}, [Stream(where, 1), Stream(where, 2)], batch, torch.float32)
    for site in (states, pairs):
        first, later = (masks.take(site).cpu() for _ in range(2))
        assert masks.take(site) is None
        assert first.unique().tolist() == pytest.approx([0, 1 / (1 - site.rate)])
        one, other = (m[..., :20, :20] if site.pairs else batch.in_rows(m)[:, :20] for m in (first, later))
        assert float((one == 0).float().mean()) == pytest.approx(site.rate, abs=0.02)
        for neighbour in (other, *(one.roll(1, axis) for axis in range(one.ndim))):
            assert torch.stack([one.flatten(), neighbour.flatten()]).corrcoef()[0, 1].abs() < 0.05


def test_p_tuning_gives_what_torchs_lstm_gives():
    torch.manual_seed(0)
    prompts, expected = [first_prompt("p_tuning", 6, torch.zeros(5, 24)) for _ in range(2)], []
    for own in prompts:
        mlp = nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 24))
        plain = nn.ModuleDict({"lstm": nn.LSTM(128, 128, bidirectional=True), "mlp": mlp})
        plain.load_state_dict({name[7:]: tensor for name, tensor in own.items() if name != "prompt.inputs"})
        expected.append(plain.mlp(plain.lstm(own["prompt.inputs"])[0]))
    stacked = {name: torch.stack([own[name] for own in prompts]) for name in prompts[0]}
    torch.testing.assert_close(prompt_vectors(stacked), torch.stack(expected))


@pytest.mark.parametrize("family", ["roberta", "albert", "mpnet"])
def test_adapters_have_pefts_start_and_results(encoder, family):
    peft = pytest.importorskip("peft")
    library = transformers.AutoModel.from_pretrained(encoder(family))
    targets = ["q", "v"] if family == "mpnet" else ["query", "value"]
    peft.inject_adapter_in_model(peft.LoraConfig(r=3, lora_alpha=4, target_modules=targets), library)
    group = Group(encoder(family), "cpu", [0], moved=0, train="lora", lora_rank=3)
    model = group.members[0].model
    theirs = [parameter for parameter in library.parameters() if parameter.requires_grad]
    for own, other in zip(model.learned.values(), theirs, strict=True):
        assert float(own.abs().max()) == pytest.approx(float(other.detach().abs().max()), rel=0.1)
        other.data = own.copy_(torch.randn(other.shape) / 5)

    texts = load_template(model.config.inputs[0]).fill(group.members[0].parts["train"].texts)
    expected = [library.eval()(torch.tensor([own.ids])).last_hidden_state[0, own.reads[0]] for own in texts]
    torch.testing.assert_close(group.texts.read()[0, :, 0], torch.stack(expected))
