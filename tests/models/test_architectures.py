"""Each architecture of transformers is read as its stock classifier reads it, or refused."""

import functools
import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from peft.utils.constants import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as PEFTS_TARGETS
from tokenizers import Tokenizer

import models
from models.converting.conversion import Conversion
from models.converting.formats import check_convertible
from models.encoders.layouts import LAYOUTS
from models.encoders.operands import LORA_DOWN, LORA_UP
from models.encoders.template import load_template
from models.train.stack import Stack
from models.types import pair
from tests import tiny
from tests.models import architectures
from tests.models.inside import fitted
from tests.models.test_contract import assert_survives_saving

ENCODER_DECODERS = [
    "bart",
    "bigbird_pegasus",
    "mbart",
    "mt5",
    "mvp",
    "plbart",
    "t5",
    "t5gemma",
    "t5gemma2",
    "umt5",
]
UNSUPPORTED = [
    "canine",
    "esmc",
    "flaubert",
    "fnet",
    "funnel",
    "gemma3",
    "layoutlmv2",
    "layoutlmv3",
    "modernvbert",
    "mpt",
    "mra",
    "perceiver",
    "qwen3_5",
    "qwen4",
    "reformer",
    "ultravbert",
    "xlm",
    "xlnet",
]
REFUSED_ON_LOADING = {"esm": "cannot reproduce"}
QUICK = ("convbert", "data2vec-text", "deberta", "gpt2", "longformer", "mobilebert", "phi", "squeezebert")
ACCEPTED = [
    pytest.param(family, marks=() if family in QUICK else pytest.mark.long)
    for family in architectures.OFFERED
    if family not in (*ENCODER_DECODERS, *UNSUPPORTED, *REFUSED_ON_LOADING)
]
TEXTS = ["i am so happy", "we feel very scared, the day was mad " * 3, "sweet heart!", "a day of dread " * 40]
"""One is longer than any window of attention, and one than the table of positions."""
TASK = tiny.toy_task(train=2, others=1, pool=1)
TRAINED = {"method": "mlp", "pooling": "mean", "epochs": 2, "encoder_lr": 1e-2, "top_layers": 1}


@pytest.fixture(scope="module")
def built(encoder, tmp_path_factory):
    @functools.cache
    def build(family, tokenizer="roberta", **settings):
        folder = tmp_path_factory.mktemp("built") / family
        return str(architectures.build(folder, family, encoder(tokenizer), **settings))

    return build


def stock_classifier(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    model.config.use_cache = False
    return model


@torch.no_grad()
def stock_states(model, ids, **inputs):
    """The last states, as the stock classifier's head is given them."""
    given, ids = [], torch.tensor([ids])
    hook = model.base_model.register_forward_hook(lambda _, __, output: given.append(output[0][0]))
    model(input_ids=ids, attention_mask=torch.ones_like(ids), **inputs)
    hook.remove()
    return given[0]


def stock_means(model, config):
    return torch.stack(
        [stock_states(model, own.ids).mean(0) for own in load_template(config.inputs[0]).fill(TEXTS)]
    )


def read_together(model):
    """In one padded batch, as training and a fine-tuned model read."""
    inputs = model.inputs(models.Rows(TEXTS, np.zeros(len(TEXTS), np.int64)))
    return Stack([model]).joined([inputs]).read()[0, :, 0]


@pytest.mark.both_devices
@pytest.mark.parametrize("family", ACCEPTED)
def test_frozen_features_are_what_the_stock_classifier_reads(built, device, family):
    config = models.resolve({"encoder": built(family), "pooling": "mean"})
    stock = stock_classifier(built(family))
    np.testing.assert_allclose(
        models.encode(config.recipes[0], TEXTS, device), stock_means(stock, config), atol=1e-4
    )
    one, other = (stock_states(stock, [0, 10, *range(start, start + 5), 2])[0] for start in (20, 30))
    assert config.encoder.architecture.causal == torch.allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("family", ACCEPTED)
def test_a_pairs_segments_are_those_that_the_stock_classifier_is_given(built, family):
    folder = built(family, "bert")
    stock = stock_classifier(folder)
    [recipe] = models.resolve({"encoder": folder, "pooling": "mean", "data.pair": True}).recipes
    tokens = Tokenizer.from_file(f"{folder}/tokenizer.json").encode("so happy", "a sweet day")
    has_segments = getattr(stock.config, "type_vocab_size", 0) > 1
    segments = {"token_type_ids": torch.tensor([tokens.type_ids])} if has_segments else {}
    expected = stock_states(stock, tokens.ids, **segments).mean(0)
    np.testing.assert_allclose(
        models.encode(recipe, [pair("so happy", "a sweet day")])[0], expected, atol=1e-4
    )


@pytest.mark.parametrize("family", ACCEPTED)
def test_trained_adapters_are_pefts_and_give_what_the_stock_classifier_gives_with_them(built, family):
    config = models.resolve({"encoder": built(family), "train": "lora", **TRAINED})
    if family in ("ibert", "squeezebert"):
        with pytest.raises(models.ModelError, match="finds no linear layers"):
            fitted(config, TASK)
        return
    model, stock = fitted(config, TASK), stock_classifier(built(family))
    ours = {name.removeprefix("network.model."): own for name, own in model.learned.items()}
    targets = PEFTS_TARGETS.get(stock.config.model_type)
    if config.encoder.architecture.packed:
        layout = LAYOUTS[family]
        for own, theirs in layout.modules(config.encoder.layers).items():
            ours |= {
                name.replace(own, theirs): ours.pop(name) for name in list(ours) if name.startswith(f"{own}.")
            }
    if targets is None:  # peft asks its user for them.
        targets = sorted({name.removesuffix(f".{LORA_UP}") for name in ours if name.endswith(LORA_UP)})
        assert all(re.match("W?[qv]|kv|c_attn", name.rpartition(".")[2]) for name in targets)
    with warnings.catch_warnings(action="ignore"):
        peft.inject_adapter_in_model(
            peft.LoraConfig(r=8, lora_alpha=16, target_modules=targets), stock.base_model
        )
    theirs = {
        name: own for name, own in stock.base_model.named_parameters() if name.endswith((LORA_DOWN, LORA_UP))
    }
    assert theirs.keys() == ours.keys()
    untrained = stock_means(stock.eval(), config)
    for name, own in theirs.items():
        own.data = ours[name]
    assert not torch.allclose(stock_means(stock, config), untrained, atol=1e-3)
    np.testing.assert_allclose(read_together(model), stock_means(stock, config), atol=2e-4)


@pytest.mark.parametrize("train", ["top", "all"])
@pytest.mark.parametrize("family", ACCEPTED)
def test_it_is_fine_tuned_and_saved(built, tmp_path, family, train):
    train = "all" if family == "albert" else train
    assert_survives_saving(
        models.resolve({"encoder": built(family), "train": train, **TRAINED}), TASK, "cpu", tmp_path
    )


@pytest.mark.parametrize("family", [*ENCODER_DECODERS, *UNSUPPORTED])
def test_the_others_are_refused_by_their_configuration(encoder, tmp_path, family):
    folder = shutil.copytree(encoder(), tmp_path / "other")
    transformers.AutoConfig.for_model(family).save_pretrained(folder)
    cause = (
        "an encoder-decoder" if family in ENCODER_DECODERS else f"does not support the architecture {family}"
    )
    with pytest.raises(models.ModelError, match=cause):
        models.resolve({"encoder": str(folder)})


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        *((family, {}, cause) for family, cause in REFUSED_ON_LOADING.items()),
        ("opt", {"word_embed_proj_dim": 16}, "not as long as its `hidden_size`"),
        ("xmod", {"default_language": None}, "cannot run .* on a plain text: Input language unknown"),
    ],
)
def test_one_that_cannot_be_read_is_refused_on_loading(built, family, settings, cause):
    [recipe] = models.resolve({"encoder": built(family, **settings), "pooling": "mean"}).recipes
    with pytest.raises(models.ModelError, match=cause):
        models.encode(recipe, TEXTS)


def test_longformers_features_are_cached_apart_by_their_attention(built):
    plain, usual = (
        models.resolve({"encoder": built("longformer"), "pooling": "first", **own}).recipes[0]
        for own in ({"global_attention": False}, {})
    )
    texts = ["a day " * 12 + last for last in ("happy", "mad")]
    assert np.array_equal(*models.encode(plain, texts)) and not np.allclose(*models.encode(usual, texts))
    assert plain.key != usual.key


@pytest.mark.parametrize("family", ["longformer", "convbert"])
def test_one_whose_steps_depend_on_the_length_is_not_converted(built, family):
    with pytest.raises(models.ModelError, match=f"cannot hold the architecture {family}"):
        check_convertible(models.resolve({"encoder": built(family)}), "onnx", 4)


def test_one_that_torch_cannot_write_as_onnx_is_refused_in_one_line(built, tmp_path, capfd):
    assert_survives_saving(
        models.resolve({"encoder": built("tapas"), "pooling": "mean"}), TASK, "cpu", tmp_path
    )
    with pytest.raises(models.ModelError, match="torch cannot write it as ONNX"):
        Conversion(models.load_model(tmp_path / "model", "cpu"), "onnx", tmp_path / "onnx", 1000)
    assert not capfd.readouterr().out


def with_code(origin, folder, **auto_map):
    shutil.copytree(origin, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": auto_map}))
    (folder / "own.py").write_text("raise RuntimeError('its code ran')")
    return str(folder)


@pytest.mark.parametrize(
    ("family", "role"),
    [
        ("nomic_bert", "AutoModel"),
        ("eurobert", "AutoModel"),
        ("gte", "AutoModel"),
        ("phi3", "AutoModelForCausalLM"),
    ],
)
def test_the_librarys_class_serves_in_place_of_an_encoders_own_code(built, tmp_path, family, role):
    folder = with_code(built(family), tmp_path / "coded", AutoConfig="own.Config", **{role: "own.Model"})
    config, plain = (models.resolve({"encoder": own, "pooling": "mean"}) for own in (folder, built(family)))
    assert np.array_equal(*(models.encode(own.recipes[0], TEXTS) for own in (config, plain)))
    assert config.encoder.architecture.causal == (family == "phi3")
    assert_survives_saving(config, TASK, "cpu", tmp_path)
    assert not list((tmp_path / "model").rglob("*.py"))

    trusted = models.resolve({"encoder": folder, "pooling": "mean", "trust_remote_code": True})
    assert trusted.encoder.remote_code and trusted.recipes[0].key != config.recipes[0].key
    description = tmp_path / "model" / "model.json"
    description.write_text(description.read_text().replace('remote_code": false', 'remote_code": true'))
    with pytest.raises(models.ModelError, match="--trust-code"):
        models.load_model(tmp_path / "model")


@pytest.mark.parametrize("changes", [{}, {"is_causal": False}, {"model_type": "new"}], ids=str)
def test_code_that_the_library_has_no_equal_of_must_still_be_trusted(built, tmp_path, changes):
    file = Path(with_code(built("qwen2"), tmp_path / "coded", AutoModel="own.Qwen2Model"), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(models.ModelError, match="trust_remote_code: true"):
        models.resolve({"encoder": str(file.parent)})


def test_an_encoder_with_code_is_checked_without_torch(built, tmp_path):
    folder = with_code(built("gte"), tmp_path / "coded", AutoModel="own.Model")
    script = (
        f"import sys, models; models.resolve({{'encoder': {folder!r}}}); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(tiny.__file__).parents[1])
