"""A sentence encoder gives the vectors of sentence-transformers, on every path."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as st

import models
from models.train.model import Classifier
from models.train.reader import tokenised
from models.train.stack import Stack
from tests import tiny
from tests.models.test_contract import assert_survives_saving
from tests.models.test_encoders import assert_company_does_not_matter

TEXTS = [
    "i am so HAPPY",
    "we feel very scared, the day was mad",
    "Sweet heart!",
    "a day of dread " * 9 + "so",
]
PROMPTED = {"prompts": {"query": "It is: ", "other": "so "}, "default_prompt_name": "query"}
QUICK = {"method": "mlp", "epochs": 2, "batch_size": 16, "encoder_lr": 1e-2}


def projected():
    return [st.Dense(32, 12), st.Normalize()]


@pytest.fixture
def saved(encoder, tmp_path_factory):
    """Has the library save a sentence encoder, and gives its folder."""

    def save(mode="mean", after=list, family="bert", include_prompt=True, pickled=False, seed=0, **options):
        folder = tmp_path_factory.mktemp("sentence")
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            transformer = st.Transformer(encoder(family))
            torch.manual_seed(seed)
            modules = [transformer, st.Pooling(32, mode, include_prompt), *after()]
        whole = SentenceTransformer(modules=modules, device="cpu", **options)
        whole.save(str(folder), create_model_card=False, safe_serialization=not pickled)
        return folder

    return save


def change(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def configured(folder, **settings):
    return models.resolve({"encoder": str(folder), **settings})


def assert_equals_the_library(folder, device, prompt=None):
    config = configured(folder, **({} if prompt is None else {"prefix": prompt}))
    expected = SentenceTransformer(str(config.encoder.locate()), device="cpu").encode(TEXTS, prompt=prompt)
    np.testing.assert_allclose(models.encode(config.recipes[0], TEXTS, device), expected, atol=1e-4)
    # Before its first step, an encoder that is trained reads the same.
    live = configured(folder, train="all", precision="fp32", prefix=config.values["prefix"])
    model = Classifier(live, tiny.LABELS, torch.device(device), TEXTS[:1])
    features = Stack([model]).joined([tokenised(live, TEXTS)]).read()
    np.testing.assert_allclose(features[0, :, 0].cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("mode", [*st.Pooling.POOLING_MODES, ("max", "cls", "lasttoken", "mean")], ids=str)
def test_each_pooling_mode_with_a_default_prompt(saved, device, mode, include_prompt):
    assert_equals_the_library(
        saved(mode, family="roberta", include_prompt=include_prompt, **PROMPTED), device
    )


@pytest.mark.parametrize(
    "options",
    [
        {"after": lambda: [st.Normalize()]},
        {"after": projected, "family": "mpnet"},
        {"after": projected, "pickled": True},
        {
            "after": lambda: [
                st.Dense(32, 48, False, None),
                st.Dropout(),
                st.Dense(48, 32, True, torch.nn.GELU()),
            ]
        },
        {
            "after": lambda: [
                st.Dense(32, 8, use_residual=True),
                st.LayerNorm(8),
                st.Dense(8, 8, use_residual=True),
            ]
        },
        {"after": lambda: [st.Dense(64, 32)], "mode": ("cls", "max")},
        {"after": projected, "truncate_dim": 5},
        {"after": projected, "family": "llama", "mode": "lasttoken", **PROMPTED},
        {"family": "gemma2", "mode": "weightedmean", "include_prompt": False, **PROMPTED},
        {"family": "modernbert", "mode": "cls"},
    ],
)
def test_the_modules_after_pooling(saved, device, options):
    assert_equals_the_library(saved(**options), device)


@pytest.mark.parametrize("prompt", ["", "we feel "])
def test_a_prefix_takes_the_place_of_the_default_prompt(saved, device, prompt):
    assert_equals_the_library(saved(include_prompt=False, **PROMPTED), device, prompt)


def test_files_as_older_versions_wrote_them(saved, device):
    folder = saved(family="roberta", after=lambda: [st.Dense(64, 12), st.Normalize()], **PROMPTED)
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    }
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 32, **flags}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 20, "do_lower_case": true}')
    shutil.rmtree(folder / "3_Normalize")
    assert_equals_the_library(folder, device)


def test_the_length_that_its_tokenizer_declares_cuts_texts(saved, device):
    folder = saved()
    change(folder / "tokenizer_config.json", model_max_length=9)
    assert_equals_the_library(folder, device)


@pytest.mark.real
@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", pytest.param("all-mpnet-base-v2", marks=pytest.mark.long)]
)
def test_a_pretrained_one(real_encoder, device, name):
    assert_equals_the_library(real_encoder(f"sentence-transformers/{name}"), device)


def test_its_features_are_the_same_bits_in_any_company(saved):
    folder = saved(("max", "weightedmean"), lambda: [st.Dense(64, 12), st.Normalize()])
    assert_company_does_not_matter(configured(folder).recipes[0], 200)


def test_layer_means_follow_its_vector_or_are_refused(saved):
    [recipe] = configured(saved(after=lambda: [st.Dense(32, 32)])).recipes
    assert np.array_equal(models.encode(recipe.widest, TEXTS)[:, :32], models.encode(recipe, TEXTS))
    assert recipe.widest.width == 96
    narrower = saved(after=projected)
    assert configured(narrower).recipes[0].widest.width == 12
    with pytest.raises(models.ModelError, match="vectors of one length"):
        configured(narrower, layer_means=True)


@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
def test_it_trains_resumes_and_is_saved_in_each_mode(saved, task, device, tmp_path, train):
    folder = saved("max", projected, include_prompt=False, pickled=True, **PROMPTED)
    config, checkpoints = configured(folder, train=train, **QUICK), []
    hooks = models.Hooks(save_checkpoint=checkpoints.append, checkpoint_seconds=0)
    whole = models.run_trial(config, task, seed=0, device=device, hooks=hooks)
    hooks = models.Hooks(load_checkpoint=lambda: checkpoints[0])
    resumed = models.run_trial(config, task, seed=0, device=device, hooks=hooks)
    assert resumed.test["nll"] == pytest.approx(whole.test["nll"], abs=1e-5)
    dense_learns = any(".sentence." in name for name in safetensors.torch.load(whole.weights()))
    assert dense_learns == (train in ("top", "all"))
    assert_survives_saving(config, task, device, tmp_path)
    assert not list(tmp_path.rglob("*.bin"))


@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("train", ["head", "lora"])
def test_fused_trials_equal_lone_ones(saved, task, device, train, family):
    folder = saved("max", projected, family, include_prompt=False, **PROMPTED)
    configs = [configured(folder, train=train, lr=lr, **QUICK) for lr in (0.01, 0.03)]
    fused = models.run_trials([models.TrialSpec(config, task, 0) for config in configs], device=device)
    for config, outcome in zip(configs, fused, strict=True):
        alone = models.run_trial(config, task, seed=0, device=device)
        assert outcome.fused == 2
        np.testing.assert_allclose(
            outcome.predictions.probabilities, alone.predictions.probabilities, atol=1e-3
        )


@pytest.mark.parametrize(
    ("options", "pooling"),
    [({}, "mean"), ({"mode": "cls"}, "first"), ({"mode": "max"}, "max"), ({"include_prompt": False}, "mean")],
)
def test_one_that_only_pools_shares_the_trials_of_that_pooling(saved, options, pooling):
    folder = saved(**options)
    assert configured(folder).identity == configured(folder, pooling=pooling).identity


def test_only_trials_that_read_the_modules_depend_on_them(saved):
    folders = [saved(after=projected, seed=seed, **PROMPTED) for seed in (0, 1)]
    one, other = (configured(folder) for folder in folders)
    assert one.identity != other.identity
    assert one.recipes[0].key != other.recipes[0].key
    assert models.resolve(one.values) == one
    # A folder's hash once left out all that follows the pooling.
    plain = configured(folders[0], pooling="mean")
    for module in ("2_Dense", "3_Normalize"):
        shutil.rmtree(folders[1] / module)
    stripped = configured(folders[1], pooling="mean")
    assert plain.identity == stripped.identity
    assert plain.identity["encoder"] == stripped.encoder.revision
    assert plain.recipes[0].key == stripped.recipes[0].key != one.recipes[0].key


def listing(place, **changes):
    def damage(folder):
        listed = json.loads((folder / "modules.json").read_text())
        listed[place] |= changes
        (folder / "modules.json").write_text(json.dumps(listed))

    return damage


def setting(file, **changes):
    return lambda folder: change(folder / file, **changes)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (listing(2, type="sentence_transformers.models.Router"), "a Router module"),
        (listing(2, type="their_code.Dense"), "a their_code.Dense module"),
        (listing(1, type="sentence_transformers.models.CNN"), "Transformer, CNN, Dense"),
        (listing(2, path="../2_Dense"), "not a folder inside its own"),
        (setting("1_Pooling/config.json", pooling_mode="median"), "mode 'median'"),
        (setting("2_Dense/config.json", activation_function="os.abort"), "activation os.abort"),
        (setting("2_Dense/config.json", in_features=7), "takes 7 numbers"),
        (setting("2_Dense/config.json", module_input_name="token_embeddings"), "pooled vector"),
        (setting("sentence_bert_config.json", modality_config={"message": {}}), "chat template"),
        (setting("sentence_bert_config.json", config_args={"is_causal": False}), "sets config_args"),
        (setting("config_sentence_transformers.json", default_prompt_name="absent"), "damaged"),
        (lambda folder: (folder / "2_Dense/model.safetensors").unlink(), "2_Dense has no weights"),
        (lambda folder: (folder / "1_Pooling/config.json").unlink(), "1_Pooling/config.json is missing"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_until_a_pooling_is_named(saved, damage, reason):
    folder = saved(after=projected)
    damage(folder)
    with pytest.raises(models.ModelError, match=f"cannot reproduce.*{reason}"):
        configured(folder)
    assert models.encode(configured(folder, pooling="mean").recipes[0], TEXTS).shape == (len(TEXTS), 32)
