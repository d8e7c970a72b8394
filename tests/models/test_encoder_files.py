"""An encoder's files: pickled weights, SentencePiece models, the hub's cache, and folders that change."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers
from huggingface_hub import constants

import models
from models.encoders.template import load_template
from tests import tiny
from tests.models.test_contract import assert_survives_saving
from tests.models.test_encoders import TEXTS, assert_pooling_equals_the_library

COMMIT = "c0ffee" + 34 * "0"


def configured(folder, **settings):
    return models.resolve({"encoder": str(folder), **settings})


def features(folder, **settings):
    return models.encode(configured(folder, **settings).recipes[0], TEXTS, "cpu")


def pickled_copy(original, folder, shards=1, **options):
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = list(transformers.AutoModelForMaskedLM.from_pretrained(original).state_dict().items())
    places = {}
    for shard in range(shards):
        name = f"pytorch_model-{shard + 1:05}-of-{shards:05}.bin" if shards > 1 else "pytorch_model.bin"
        torch.save(dict(tensors[shard::shards]), folder / name, **options)
        places |= {tensor: name for tensor, _ in tensors[shard::shards]}
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": places})
        )
    return folder


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"_use_new_zipfile_serialization": False}], ids=str)
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_pickled_weights_give_the_same_and_are_saved_as_safetensors(encoder, task, tmp_path, family, options):
    folder = pickled_copy(encoder(family), tmp_path / "pickled", **options)
    assert np.array_equal(features(folder), features(encoder(family)))
    assert_survives_saving(configured(folder, method="prompt", epochs=1), task, "cpu", tmp_path)
    assert not list((tmp_path / "model").rglob("pytorch_model*"))


def test_pickled_weights_are_checked_without_torch(encoder, tmp_path):
    folder = pickled_copy(encoder(), tmp_path / "pickled")
    script = f"""
import sys, models
assert models.resolve({{"encoder": {str(folder)!r}}}).encoder.has_language_head
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(tiny.__file__).parents[1])


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_no_code_in_a_pickle_runs(encoder, tmp_path, family, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = pickled_copy(encoder(family), tmp_path / "pickled")
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin", pickle_protocol=protocol)
    with pytest.raises(models.ModelError, match=r"more than weights|cannot load"):
        features(folder)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kept", [0, 30, 5000])
def test_a_pickle_that_is_cut_short_is_refused(encoder, tmp_path, kept):
    file = pickled_copy(encoder(), tmp_path / "pickled") / "pytorch_model.bin"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(models.ModelError, match="is damaged"):
        configured(file.parent)


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_missing_tensor_is_not_filled_with_random_numbers(encoder, tmp_path, family):
    file = shutil.copytree(encoder(family), tmp_path / "short") / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    lost = "layer.1.intermediate" if family == "roberta" else "layers.1.mlp"
    safetensors.torch.save_file({name: each for name, each in tensors.items() if lost not in name}, file)
    with pytest.raises(models.ModelError, match="no tensor"):
        features(file.parent)


def test_a_tokenizer_that_is_only_a_sentencepiece_model_is_converted(encoder, device, tmp_path):
    folder = shutil.copytree(encoder("albert"), tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer*"))
    special = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": "[CLS],[SEP],[MASK]"}
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tiny.toy_rows(20)[0]),
            model_writer=file,
            vocab_size=40,
            minloglevel=2,
            **special,
        )
    assert_pooling_equals_the_library(str(folder), "mean", device)
    [text] = load_template(configured(folder, pooling="mean").recipes[0]).fill(["so happy"])
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
    assert list(text.ids[1:-1]) == pieces.encode("so happy")


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_folder_that_is_overwritten_before_loading_is_refused(task, tmp_path, family):
    folder = tiny.build_encoder(tmp_path / "encoder", family, seed=5)
    frozen, trained = configured(folder), configured(folder, train="all")
    tiny.build_encoder(folder, family, seed=6)
    for use in (
        lambda: models.encode(frozen.recipes[0], TEXTS),
        lambda: models.run_trial(trained, task, seed=0, device="cpu"),
        lambda: models.save_model(tmp_path / "model", frozen, task.labels, b"", {}),
    ):
        with pytest.raises(models.ModelError, match="have changed"):
            use()
    tiny.build_encoder(folder, family, seed=5)
    assert np.array_equal(models.encode(frozen.recipes[0], TEXTS), features(folder))


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_loaded_encoder_stays_as_it_was_when_its_file_is_overwritten(task, tmp_path, family):
    folder, other = (tiny.build_encoder(tmp_path / str(seed), family, seed=seed) for seed in (7, 8))
    [recipe], cloze = configured(folder).recipes, configured(folder, method="zero_shot")
    before = models.encode(recipe, TEXTS)
    shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")
    assert np.array_equal(models.encode(recipe, TEXTS), before)
    # The label words' vectors have not been read yet.
    with pytest.raises(models.ModelError, match="have changed"):
        models.run_trial(cloze, task, seed=0, device="cpu")


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folder` as the one commit of any model, but for the paths in `server.refusal`."""

    def do_GET(self):
        folder, path = self.server.folder, unquote(urlparse(self.path).path)
        self.server.asked.append(path)
        if (refusal := self.server.refusal) and refusal[0] in path:
            self.send_response(refusal[1])
            for name, value in {"X-Error-Code": refusal[2], "X-Error-Message": refusal[3]}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", 0)
            return self.end_headers()
        file = folder / path.partition("/resolve/")[2].partition("/")[2]
        if "/tree/" in path:
            names = [own.relative_to(folder).as_posix() for own in folder.rglob("*") if own.is_file()]
            entries = [
                {"type": "file", "path": n, "size": (folder / n).stat().st_size, "oid": n} for n in names
            ]
            body = json.dumps(entries).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "some/model", "sha": COMMIT}).encode()
        else:
            body = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if body else 404)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha1(body).hexdigest(),
            "Content-Length": len(body),
        }
        for name, value in (headers if body else headers | {"X-Error-Code": "EntryNotFound"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on this machine that has the files of `hub.folder`, and an empty cache."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.asked, server.refusal = [], None
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def with_dense(encoder, tmp_path):
    return tiny.add_dense(shutil.copytree(encoder("sentence"), tmp_path / "published"), np.eye(8, 32))


def fetch_as_automodel(name):
    for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        huggingface_hub.hf_hub_download(name, file)


@pytest.mark.parametrize("cache", ["empty", "partial"])
def test_a_snapshot_is_completed_and_the_hub_is_then_left_alone(hub, with_dense, cache):
    hub.folder, name = with_dense, f"some/{cache}"
    if cache == "partial":
        fetch_as_automodel(name)
    np.testing.assert_allclose(
        features(name), np.tanh(features(with_dense, pooling="mean")[:, :8]), atol=1e-6
    )
    hub.asked.clear()
    assert configured(f"{name}@{COMMIT}").encoder.locate().name == COMMIT
    assert not hub.asked


def test_offline_a_snapshot_that_may_lack_its_pooling_is_not_guessed_at(
    hub, with_dense, encoder, monkeypatch
):
    for hub.folder, name in ((with_dense, "some/sentence"), (Path(encoder()), "some/masked")):
        fetch_as_automodel(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(models.ModelError, match="hub cannot be reached"):
        configured("some/sentence")
    assert np.array_equal(features("some/sentence", pooling="mean"), features(with_dense, pooling="mean"))
    assert np.array_equal(features("some/masked"), features(encoder()))


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (("/resolve/", 401, "GatedRepo", "Please log in."), "is gated .*Please log in.*hf auth login"),
        (
            ("/resolve/", 403, "GatedRepo", "Awaiting a review."),
            "is gated .*Awaiting a review.*hf auth login",
        ),
        ((".safetensors", 403, "GatedRepo", "Not on the list."), "is gated .*Not on the list"),
        (("/", 401, "", "Invalid username or password."), "no such model.*spelling.*hf auth login"),
        (("/", 404, "RepoNotFound", "Repository not found"), "no such model.*spelling.*hf auth login"),
        (("/", 404, "RevisionNotFound", "Invalid rev id: main"), "no such revision .*Invalid rev id"),
        (("/", 401, "", "Invalid credentials in Authorization header"), "Invalid credentials.*hf auth login"),
        (("/resolve/", 403, "", "Enable access to gated repos."), "Enable access to gated.*hf auth login"),
        (("/", 403, "", "Access to this resource is disabled."), "is disabled"),
    ],
)
def test_the_hubs_refusal_is_given_with_its_cause(hub, encoder, tmp_path, refusal, cause):
    hub.folder, hub.refusal = Path(encoder()), refusal
    with pytest.raises(models.ModelError, match=cause) as raised:
        configured(f"some/{tmp_path.name}")
    assert "Client Error" not in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize("has_both", [False, True])
def test_pickles_are_fetched_only_where_the_hub_has_no_safetensors(hub, encoder, tmp_path, has_both):
    hub.folder = pickled_copy(encoder(), tmp_path / "pickled")
    if has_both:
        shutil.copy(Path(encoder(), "model.safetensors"), hub.folder)
    assert np.array_equal(features(f"some/both-{has_both}"), features(encoder()))
    assert any(path.endswith(".bin") for path in hub.asked) != has_both
