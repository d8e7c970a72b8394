"""A model in ONNX, loaded by the lines on its card, answers as `predict` does."""

import numpy as np
import pytest
from tokenizers import Tokenizer

import models
from search.errors import StudyError
from tests import tiny
from tests.search.serving.converted import STEPS, TEXTS, TUNED, card_lines, columns

PAIRED, SEVERAL = {"data.pair": True}, {"data.several_labels": True}
FEW = {**STEPS, "eval_indices": 20}
GLUED = ['{mask} news: "{text}"', "{text}? It is {mask}."]
UNKNOWN = {"reading": {"unknown": ["other"]}}

METHODS = {
    "zero_shot": ("roberta", {"template": "This is {mask}: {text}", "verbalizer": "kpt", "kpt_words": 2}),
    "prompt": ("bert", {"prompt": "ptr", "template": GLUED, "train": "lora", **TUNED}),
    "context_calibration": ("albert", {"prompt": "p_tuning", "prompt_length": 3, "epochs": 1}),
    "proxy_nca": ("distilbert", {"prompt": "soft", "train": "top", "top_layers": 1, **TUNED}),
    "tml": ("xlm-roberta", {"tara_form": "paper", "prefix": "it: ", **STEPS}),
    "tara": ("roberta", {"template": "{text}.{mask} a", "decoder": "mlp", "train": "all", **TUNED}),
    "tara_tml": ("modernbert", {"tara_form": "residual", "class_frequencies": "estimated", **STEPS}),
    "probe": ("mpnet", {"pooling": "max", "layer_means": True, "calibrate": "temperature"}),
    "blend": ("roberta", {"template": ["{text} It is {mask}.", "{text} a {mask}"], "layer_means": True}),
    "prototype": ("modes", {"prefix": "About: ", "unlabelled": True}),
    "contrastive": ("dense", {"epochs": 1, "encoder_lr": 0.01}),
    "mlp": ("gpt2", {"pooling": "last", "train": "lora", **TUNED}),
    "epinet": ("llama", {"layer_means": True, **FEW}),
    "ensemble": ("sentence", {"on_top_of": "prototype", "layer_means": True, "members": 3, **STEPS}),
    "dropout": ("deberta-v2", {"calibrate": "temperature", "novelty": "max_logit", **FEW}),
}


def assert_agrees(workshop, classify):
    wanted, found = columns(workshop.saved, workshop.texts), classify(workshop.texts)
    assert np.ptp(wanted["probabilities"], axis=0).max() > 1e-3, "this model would hide a wrong input"
    assert found.keys() == wanted.keys() - {"row", "text", "pair", "abstained"} - {
        name for name in wanted if name.startswith("p_")
    }
    for name in found.keys() - {"prediction"}:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-4, err_msg=name)
    alone = classify(workshop.texts[:1])["probabilities"]
    np.testing.assert_allclose(alone, wanted["probabilities"][:1], atol=1e-4)
    return wanted, found


def test_every_method_on_an_encoder_has_a_case():
    assert METHODS.keys() == tiny.HEADS.keys()


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_plain_texts_and_answers_as_predict_does(workshop, method):
    family, settings = METHODS[method]
    workshop.train(family, {"method": method, **settings}, **UNKNOWN)
    names = workshop.convert("onnx")
    wanted, found = assert_agrees(workshop, names["classify"])
    assert [names["labels"][at] for at in found["prediction"]] == list(wanted["prediction"])
    assert "prepare" not in names
    for texts in (["", " \n"], ["", *TEXTS[:2]]):
        own = models.load_model(workshop.saved, "cpu").predict(texts).probabilities
        np.testing.assert_allclose(names["classify"](texts)["probabilities"][0], own[0], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings", "adds"),
    [
        ("bert", {"pooling": "first", "prefix": "it: ", "train": "all", **TUNED, **PAIRED}, set()),
        ("bert", {"template": ["{pair}? {mask}, {text}", "{text} {pair} {mask}"], **PAIRED}, set()),
        ("xlm-roberta", {"max_length": 33, **PAIRED}, set()),
        ("gpt2", PAIRED, set()),
        ("roberta", {"prefix": "query: ", "pooling": "mean"}, set()),
        ("roberta", {"template": "{pair}? {mask}, {text}", **PAIRED}, {"prepare", "AROUND"}),
        ("roberta", {"template": GLUED}, {"prepare", "AROUND"}),
        ("spaces", {"pooling": "mean"}, set()),
    ],
)
def test_the_card_adds_only_what_the_tokenizer_cannot(workshop, family, settings, adds):
    workshop.train(family, settings)
    names = workshop.convert("onnx")
    assert names.keys() & {"prepare", "AROUND"} == adds
    assert_agrees(workshop, names["classify"])


@pytest.mark.parametrize("family", ["roberta", "spaces"])
def test_texts_are_cut_and_cleaned_as_in_training(workshop, family):
    workshop.train(family, {"pooling": "mean"}, clean=True, reading={"options": {"max_characters": 25}})
    assert_agrees(workshop, workshop.convert("onnx")["classify"])
    assert "user mentions, punctuation" in (workshop.converted / "README.md").read_text()


def test_several_labels_are_predicted_from_their_own_thresholds(workshop):
    workshop.train("bert", {"method": "epinet", "epinet_form": "concat", "pooling": "mean", **FEW, **SEVERAL})
    names = workshop.convert("onnx")
    wanted, found = assert_agrees(workshop, names["classify"])
    given = [",".join(np.array(names["labels"])[marks > 0]) for marks in found["prediction"]]
    assert given == list(wanted["prediction"])
    assert (found["prediction"] != (found["probabilities"] >= 0.5)).any()


def test_a_model_that_abstains_gives_no_class(workshop):
    workshop.train("sentence", {"penalty": 10}, abstain={"threshold": 0.6})
    wanted, found = assert_agrees(workshop, workshop.convert("onnx")["classify"])
    assert list(found["prediction"] == -1) == list(wanted["abstained"])
    assert 0 < wanted["abstained"].mean() < 1


def test_one_text_for_a_model_of_pairs_gets_no_answer(workshop):
    workshop.train("bert", {"pooling": "mean", **PAIRED})
    found = workshop.convert("onnx")["classify"](["a day", ("a day", "so glad")])
    assert list(np.isnan(found["probabilities"]).all(1)) == [True, False]
    assert found["prediction"][0] == -1


def test_padding_may_be_on_either_side_and_texts_need_no_cutting(workshop):
    workshop.train("llama", {})
    names = workshop.convert("onnx")
    names["tokenizer"] = Tokenizer.from_file(str(workshop.converted / "tokenizer.json"))
    names["tokenizer"].no_truncation()
    names["tokenizer"].enable_padding(direction="left", pad_id=7)
    assert_agrees(workshop, names["classify"])


def test_a_users_words_stay_text_in_the_cards_lines(workshop):
    words = "\"'\\\n```\n{ x }"
    labels = ('a "b"', "```", "č\\", "'")
    templates = [f"{words}{{text}}{words} {{mask}}", "{text} {mask}"]
    workshop.train("roberta", {"template": templates, "max_length": 64}, names=labels)
    names = workshop.convert("onnx")
    assert names["AROUND"][0] == (words, words) and tuple(names["labels"]) == labels
    assert_agrees(workshop, names["classify"])


def test_weights_over_the_limit_of_a_file_go_beside_it(workshop, monkeypatch):
    monkeypatch.setattr("models.converting.onnx_graph.LARGEST_FILE", 1000)
    workshop.train("roberta", {})
    assert_agrees(workshop, workshop.convert("onnx")["classify"])
    sizes = {file.name: file.stat().st_size for file in workshop.converted.iterdir()}
    assert sizes["model.onnx.data"] > sizes["model.onnx"]
    assert "model.onnx.data" in (workshop.converted / "README.md").read_text()


def test_the_graph_is_valid_and_holds_no_adapter(workshop):
    import onnx

    workshop.train("mpnet", {"train": "lora", "lora_rank": 5, **TUNED})
    assert_agrees(workshop, workshop.convert("onnx")["classify"])
    model = onnx.load(workshop.converted / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [each.name for each in model.graph.input] == ["input_ids", "attention_mask"]
    assert not any(5 in tensor.dims for tensor in model.graph.initializer)
    lines = card_lines(workshop.converted)
    assert lines.index("ORT_DISABLE_TELEMETRY") < lines.index("import onnxruntime")


def test_a_model_of_bf16_features_answers_as_predict_does_on_a_cpu_with_bf16(workshop, monkeypatch):
    monkeypatch.setattr("models.saved.predictor.does_bf16", lambda _: True)
    workshop.train("roberta", {"feature_precision": "bf16"})
    assert_agrees(workshop, workshop.convert("onnx")["classify"])


@pytest.mark.parametrize("kind", ["onnx", "transformers"])
def test_the_card_names_the_encoder_and_its_lines_refuse_a_lone_text(workshop, kind):
    workshop.train("spaces", {"pooling": "first"})
    names, encoder = workshop.convert(kind), workshop.config.encoder
    assert (
        f"`{encoder.name}`, revision `{encoder.revision}`" in (workshop.converted / "README.md").read_text()
    )
    assert "prepare" not in names
    for texts in ("One text.", []):
        with pytest.raises(ValueError, match="takes a list"):
            names["classify"](texts)


OWN = """
import torch
from models import Head, Output


class Own(Head):
    def __init__(self, context):
        super().__init__(context)
        self.linear = torch.nn.Linear(context.width, context.classes)

    def forward(self, x):
        h = x.reshape(len(x), -1)
        return Output(self.linear({}), h)
"""


def train_own(workshop, tmp_path, expression):
    (tmp_path / "own.py").write_text(OWN.format(expression))
    workshop.train("roberta", {"method": f"{tmp_path / 'own.py'}:Own", "pooling": "mean", **STEPS})


def test_an_own_head_may_count_its_rows(workshop, tmp_path):
    train_own(workshop, tmp_path, "torch.stack([row.tanh() for row in h])")
    assert_agrees(workshop, workshop.convert("onnx")["classify"])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("h if h.max() < 1000 else -h", "out of torch"),
        ("torch.special.bessel_j0(h)", "cannot write it as ONNX.*bessel"),
        ("h - h.mean(0)", "differs from `predict`"),
    ],
)
def test_an_own_head_that_onnx_cannot_follow_is_refused(workshop, tmp_path, expression, reason):
    train_own(workshop, tmp_path, expression)
    with pytest.raises(StudyError, match=reason):
        workshop.convert("onnx")


@pytest.mark.long
@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny.DECODERS, "modernbert", "electra", "deberta-v2"])
def test_each_family_in_each_way_of_training(workshop, family, train):
    if (family, train) == ("albert", "top"):
        pytest.skip("its layers share their weights")
    steps = {} if train == "head" else {"head_first": True, **TUNED}
    workshop.train(family, {"train": train, **steps, **(PAIRED if train in ("top", "all") else {})})
    assert_agrees(workshop, workshop.convert("onnx")["classify"])
