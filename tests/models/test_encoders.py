"""The fast paths equal the transformers library's own forward pass."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import models
from models.encoders.library import LibraryNetwork
from models.encoders.loading import joined, load_pretrained, renamed
from models.encoders.precision import does_bf16
from models.encoders.template import load_template
from tests import tiny
from tests.models.inside import Stepping

CPU = torch.device("cpu")
TEXTS = [
    "i am so happy",
    "we feel very scared, the day was mad",
    "",
    "sweet heart!",
    "a day of dread and rage",
]
WITH_HEAD = [family for family in tiny.FAMILIES if family != "sentence"]
REAL = [
    "FacebookAI/roberta-base",
    "distilbert/distilroberta-base",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
    "albert/albert-base-v2",
    "FacebookAI/xlm-roberta-base",
]


def assert_scores_equal_the_library(name, device):
    folder = models.resolve({"encoder": name}).encoder.locate()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    library = transformers.AutoModelForMaskedLM.from_pretrained(folder).eval()
    if hasattr(library, "predictions"):
        # ALBERT's file holds zeros under the second name of its trained bias, and the library takes those.
        library.predictions.decoder.bias = library.predictions.bias
    words = (("joy",), ("card_arrival",), ("card_linking",), ("fear", "dread"))
    labels = models.Labels(tiny.LABELS.names, words, ("a",), (("a",),), (0, 0, 0, 0))
    rows = models.Rows(TEXTS, np.zeros(len(TEXTS), np.int64))
    config = models.resolve(
        {"encoder": name, "method": "zero_shot", "template": "It: {text}, it is {mask} ."}
    )
    ours = models.run_trial(config, models.Task(labels, rows, rows, rows), seed=0, device=device)

    filled = [f"It: {text}, it is {tokenizer.mask_token} ." for text in TEXTS]
    batch = tokenizer(filled, padding=True, return_tensors="pt", return_token_type_ids=False)
    with torch.no_grad():
        logits = library(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id]

    def score(word):
        return logits[:, tokenizer(" " + word.replace("_", " "), add_special_tokens=False)["input_ids"]].mean(
            1
        )

    expected = torch.stack([torch.stack([score(word) for word in own]).mean(0) for own in words], 1)
    np.testing.assert_allclose(np.log(ours.predictions.probabilities), expected.log_softmax(1), atol=5e-4)
    assert (ours.predictions.probabilities[:, 1] != ours.predictions.probabilities[:, 2]).all()


@pytest.mark.parametrize("family", [*WITH_HEAD, "modernbert"])
def test_label_scores_equal_the_librarys_full_forward_pass(encoder, device, family):
    assert_scores_equal_the_library(encoder(family), device)


@pytest.mark.real
@pytest.mark.parametrize("name", REAL)
def test_pretrained_label_scores_equal_the_librarys(real_encoder, device, name):
    assert_scores_equal_the_library(real_encoder(name), device)


def assert_pooling_equals_the_library(name, pooling, device, texts=TEXTS, prefix=""):
    recipe = models.resolve({"encoder": name, "pooling": pooling, "prefix": prefix}).recipes[0]
    folder = recipe.encoder.locate()
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        [prefix + text for text in texts], padding=True, return_tensors="pt", return_token_type_ids=False
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(folder).eval()(**batch).last_hidden_state
    read = {
        "first": lambda s: s[0],
        "last": lambda s: s[-1],
        "mean": lambda s: s.mean(0),
        "max": lambda s: s.amax(0),
    }
    expected = [
        read[pooling](own[mask == 1]) for own, mask in zip(states, batch["attention_mask"], strict=True)
    ]
    np.testing.assert_allclose(models.encode(recipe, texts, device), torch.stack(expected), atol=1e-4)


@pytest.mark.parametrize("pooling", ["first", "last", "mean", "max"])
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "modernbert"])
def test_pooled_features_equal_the_librarys(encoder, device, family, pooling):
    assert_pooling_equals_the_library(encoder(family), pooling, device)


@pytest.mark.parametrize("pooling", ["last", "mean", "max"])
@pytest.mark.parametrize("family", tiny.DECODERS)
def test_a_decoders_features_equal_the_librarys(encoder, device, family, pooling):
    assert_pooling_equals_the_library(encoder(family), pooling, device, [text for text in TEXTS if text])


@pytest.mark.parametrize("family", ["roberta", "bert", "xlm-roberta", "llama"])
def test_a_prefix_is_read_as_the_start_of_the_text(encoder, device, family):
    assert_pooling_equals_the_library(encoder(family), "mean", device, prefix="it {text} is: ")


@pytest.mark.parametrize("template", ["{text} is {mask}", "{mask} is {text}", "it {mask} {text}"])
def test_a_prefix_stands_before_the_template_and_is_never_cut(configure, template):
    prefixed = configure(prefix="so we ", template=template, max_length=12).recipes[0]
    written = configure(template=f"so we {template}", max_length=12).recipes[0]
    texts = ["happy", "mad " * 50]
    assert load_template(prefixed).fill(texts) == load_template(written).fill(texts)


def test_a_prefix_changes_the_id_and_the_cache_key(configure):
    plain, prefixed = configure(), configure(prefix="so ")
    assert plain.identity != prefixed.identity
    assert plain.recipes[0].key != prefixed.recipes[0].key


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("family", tiny.DECODERS)
def test_a_decoder_is_never_read_at_its_first_token(encoder, tmp_path, family, bare):
    folder = shutil.copytree(encoder(family), tmp_path / "decoder")
    if bare:
        transformers.AutoModel.from_pretrained(encoder(family)).save_pretrained(folder)
    for method in ("probe", "mlp", "epinet"):
        assert models.resolve({"encoder": str(folder), "method": method}).values["pooling"] == "mean"
    for pooling, reason in (("first", "is a decoder"), ("mask", "no mask token")):
        with pytest.raises(models.ModelError, match=reason):
            models.resolve({"encoder": str(folder), "pooling": pooling})


def test_an_encoder_that_sees_both_ways_is_not_taken_for_a_decoder(configure):
    for family in ("bert", "mpnet", "modernbert"):
        assert configure(family, method="mlp").values["pooling"] == "first"


def test_a_model_that_was_trained_on_unscaled_word_vectors_is_refused(configure, task, tmp_path):
    config = configure("gemma2")
    released = models.Config({n: v for n, v in config.values.items() if n != "prefix"}, config.encoder)
    with pytest.raises(models.ModelError, match="run the study again"):
        models.save_model(tmp_path / "model", released, task.labels, b"", {})
        models.load_model(tmp_path / "model")


def test_an_empty_text_that_no_token_frames_is_still_read(configure):
    [recipe] = configure("llama", pooling="last").recipes
    assert np.isfinite(models.encode(recipe, ["", "so happy"], "cpu")).all()


def test_a_model_that_does_more_with_token_ids_than_look_them_up_is_refused(encoder, tmp_path):
    folder = shutil.copytree(encoder("bert"), tmp_path / "esm")
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 300}
    config = transformers.EsmConfig(**shape, token_dropout=True, mask_token_id=4, pad_token_id=0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    with pytest.raises(models.ModelError, match="cannot reproduce"):
        models.encode(models.resolve({"encoder": str(folder)}).recipes[0], TEXTS)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_layer_means_follow_the_plain_features_and_equal_the_librarys_hidden_states(encoder, device, family):
    settings = {"encoder": encoder(family, layers=4), "pooling": "first"}
    plain, wide = (
        models.encode(models.resolve({**settings, "layer_means": flag}).recipes[0], TEXTS, device)
        for flag in (False, True)
    )
    assert np.array_equal(wide[:, :32], plain)
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["encoder"])
    library = transformers.AutoModel.from_pretrained(settings["encoder"]).eval()
    for text, features in zip(TEXTS, wide, strict=True):
        with torch.no_grad():
            states = library(torch.tensor([tokenizer.encode(text)]), output_hidden_states=True).hidden_states
        np.testing.assert_allclose(features[32:], torch.cat([states[0], states[2]], 2).mean(1)[0], atol=1e-4)


@pytest.mark.parametrize("pooling", ["mask", "mean"])
def test_gradients_of_the_packed_pass_equal_the_librarys(encoder, pooling):
    settings = {"encoder": encoder(dropout=0.0), "method": "mlp", "pooling": pooling, "train": "all"}
    config, rows = models.resolve(settings), models.Rows(TEXTS, np.zeros(len(TEXTS), np.int64))
    stepping = Stepping([models.TrialSpec(config, models.Task(tiny.LABELS, rows, rows), 0)], "cpu")
    tokens = load_template(config.inputs[0]).fill(TEXTS)
    direction = torch.linspace(-1, 1, config.inputs[0].width)
    stepping.backward((stepping.features(np.arange(len(TEXTS))[None]) @ direction).sum((1, 2)))

    library = transformers.AutoModel.from_pretrained(encoder()).eval()
    for text in tokens:
        states = library(torch.tensor([text.ids])).last_hidden_state[0]
        ((states[text.reads[0]] if text.reads else states.mean(0)) @ direction).backward()
    theirs = {name: own.grad for name, own in library.named_parameters()}
    expected = joined(renamed(config.encoder.architecture, theirs, theirs.__getitem__))
    ours = stepping.gradients()
    expected["rows.vectors"] = theirs["embeddings.word_embeddings.weight"][
        stepping.members[0].model.learned["rows.ids"]
    ]
    for name in expected.keys() - {"network.second_segment"}:
        torch.testing.assert_close(ours[name][0], expected[name], atol=1e-4, rtol=1e-4, msg=name)


def assert_company_does_not_matter(recipe, count):
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(tiny.FILLERS, generator.integers(0, 24))) for _ in range(count)]
    together = models.encode(recipe, texts, "cpu")
    for size in (1, count // 3):
        some = generator.permutation(count)[:size]
        assert np.array_equal(models.encode(recipe, [texts[row] for row in some], "cpu"), together[some])


@pytest.mark.parametrize(("pooling", "precision"), [("mask", "fp32"), ("mean", "fp32"), ("mask", "bf16")])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_texts_features_are_the_same_bits_in_any_company(configure, family, pooling, precision):
    config = configure(family, pooling=pooling, layer_means=True, feature_precision=precision)
    assert_company_does_not_matter(config.recipes[0], 300)


@pytest.mark.parametrize(("family", "pooling"), [("llama", "last"), ("modernbert", "max"), ("bert", "max")])
def test_other_poolings_are_the_same_bits_in_any_company_too(configure, family, pooling):
    assert_company_does_not_matter(configure(family, pooling=pooling).recipes[0], 100)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_bf16_features_are_near_full_ones_and_leave_those_alone(configure, device, family):
    full, half, again = (
        models.encode(configure(family, layer_means=True, feature_precision=own).recipes[0], TEXTS, device)
        for own in ("fp32", "bf16", "fp32")
    )
    assert 0 < np.linalg.norm(half - full) < 0.01 * np.linalg.norm(full)
    assert np.array_equal(again, full)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", ["roberta", "mpnet", "modernbert"])
def test_features_are_the_same_bits_on_any_number_of_threads(configure, family, precision):
    [recipe] = configure(family, layer_means=True, feature_precision=precision).recipes
    texts, _ = tiny.toy_rows(120)
    alone = models.encode(recipe, texts, "cpu")
    torch.set_num_threads(3)
    try:
        assert np.array_equal(models.encode(recipe, texts, "cpu"), alone)
        assert np.array_equal(models.encode(recipe, texts[:7], "cpu"), alone[:7])
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


@pytest.mark.real
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilroberta-base",
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_pretrained_features_are_the_same_bits_in_any_company(real_encoder, name, precision):
    settings = {"encoder": real_encoder(name), "feature_precision": precision}
    config = models.resolve(settings, half="bf16" if does_bf16(CPU) else None)
    assert_company_does_not_matter(config.recipes[0], 40)


def test_no_texts_give_no_rows(configure):
    assert models.encode(configure().recipes[0], [], "cpu").shape == (0, 32)


def test_a_head_on_given_features_loads_neither_the_encoder_nor_transformers(encoder):
    script = f"""
import sys, numpy as np, models
config = models.resolve({{"encoder": {encoder()!r}, "method": "tara", "epochs": 1}})
assert "torch" not in sys.modules
from tests.tiny import LABELS
rows = models.Rows(["a"] * 4, np.arange(4), features={{config.recipes[0].key: np.eye(4, 32, dtype="f")}})
models.run_trial(config, models.Task(LABELS, rows, rows, rows), seed=0, device="cpu")
from models.encoders.loading import load_pretrained
assert not load_pretrained.cache_info().misses and "transformers" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tiny.Path(tiny.__file__).parents[1])


def test_sharded_weights_give_the_same_features(encoder, configure, tmp_path):
    shutil.copytree(encoder(), tmp_path / "shards", ignore=shutil.ignore_patterns("*.safetensors"))
    library = transformers.AutoModelForMaskedLM.from_pretrained(encoder())
    library.save_pretrained(tmp_path / "shards", max_shard_size="40KB")
    assert not (tmp_path / "shards" / "model.safetensors").exists()
    sharded = models.resolve({"encoder": "shards"}, base=tmp_path).recipes[0]
    assert np.array_equal(
        models.encode(sharded, TEXTS, "cpu"), models.encode(configure().recipes[0], TEXTS, "cpu")
    )


def test_a_tokenizer_with_only_a_vocabulary_file_is_converted(encoder, configure, tmp_path):
    folder = shutil.copytree(encoder("bert"), tmp_path / "old")
    tokens = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(tokens, key=tokens.get)))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    old = models.resolve({"encoder": str(folder)}).recipes[0]
    assert np.array_equal(
        models.encode(old, TEXTS, "cpu"), models.encode(configure("bert").recipes[0], TEXTS, "cpu")
    )


def test_an_encoders_own_code_is_refused_until_it_is_trusted(encoder, tmp_path):
    folder = shutil.copytree(encoder("bert"), tmp_path / "coded")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "auto_map": {"AutoModel": "own.Own"}}))
    (folder / "own.py").write_text("raise SystemExit('this must not run')")
    with pytest.raises(models.ModelError, match="trust_remote_code: true"):
        models.resolve({"encoder": str(folder)})
    trusted = models.resolve({"encoder": str(folder), "trust_remote_code": True})
    assert not trusted.encoder.architecture.packed


@pytest.mark.parametrize("key", [None, "attn_implementation", "_attn_implementation"])
def test_no_kernel_is_fetched_from_the_hub_for_an_encoder_that_is_not_trusted(
    encoder, tmp_path, monkeypatch, key
):
    asked = []
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", lambda *a, **k: asked.append(a))
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    folder = shutil.copytree(encoder("mpnet"), tmp_path / "naming")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | ({key: "someone/attention"} if key else {})))
    model = LibraryNetwork(models.resolve({"encoder": str(folder)}).encoder).model
    assert not asked
    assert not model.use_kernels
    assert model.config._attn_implementation == "eager"


def test_a_family_that_fetches_its_own_kernel_on_a_gpu_is_built_without_it(encoder, tmp_path, monkeypatch):
    folder = shutil.copytree(encoder("bert"), tmp_path / "yoso")
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 300}
    transformers.AutoModel.from_config(transformers.YosoConfig(**shape)).save_pretrained(folder)
    yoso, asked = "transformers.models.yoso.modeling_yoso", []
    for need in ("torch_cuda", "ninja", "kernels"):
        monkeypatch.setattr(f"{yoso}.is_{need}_available", lambda: True)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", lambda *a, **k: asked.append(a))
    load_pretrained(models.resolve({"encoder": str(folder)}).encoder, CPU, torch.float32)
    assert not asked
    transformers.AutoModel.from_pretrained(folder, use_kernels=False)
    assert asked


@pytest.mark.real
def test_a_cached_hub_encoder_is_pinned_to_its_commit(real_encoder):
    name = real_encoder("FacebookAI/roberta-base")
    config = models.resolve({})
    pinned = models.resolve({"encoder": f"{name}@{config.encoder.revision}"})
    assert len(config.encoder.revision) == 40
    assert (pinned.identity, pinned.encoder.name, pinned.encoder.folder) == (config.identity, name, None)
