"""Files and folders that the settings of a user's method name."""

import json
import shutil
import zipfile

import pytest

import search
from cluster.storage import Folder
from models.settings import paths
from search.errors import StudyError
from search.on_ray.nodes import bring_encoder
from search.planning.design import Design
from search.remote.staging import stage
from search.running.event_loop import _worker_setup
from search.study import load_study
from tests import tiny

OWN = """
import json
from pathlib import Path
import numpy as np
import torch
from models import Head, Output, Setting


def favourite(place):
    place = Path(place["inner"][0] if isinstance(place, dict) else place)
    return int((place / "deep/er/pick.txt" if place.is_dir() else place).read_text())


class Lex:
    gpu = False

    def __init__(self, lexicon="pick.txt", kernel="linear", output_dir="", trace="", spoils=False):
        assert kernel in ("linear", "out", ".", "/") or len(kernel) > 300
        self.pick = favourite(lexicon)
        for place in filter(None, [output_dir, trace]):
            with Path(place, "seen.txt").open("a") as file:
                file.write("once more")
        if spoils:
            Path(lexicon).write_text("3")

    def fit(self, texts, labels):
        self.classes_ = np.unique(labels)

    def predict_proba(self, texts):
        return np.tile(0.1 + 0.6 * np.eye(4)[self.pick], (len(texts), 1))

    def save(self, folder):
        (folder / "own.json").write_text(json.dumps([self.pick, list(self.classes_)]))

    @classmethod
    def load(cls, folder):
        model = cls.__new__(cls)
        model.pick, model.classes_ = json.loads((folder / "own.json").read_text())
        return model


class Tracing(Lex):
    writes = ("trace",)


class Biased(Head):
    settings = (Setting("lexicon", "pick.txt"),)

    def __init__(self, context):
        super().__init__(context)
        self.linear = torch.nn.Linear(context.width, context.classes)
        self.pick = favourite(context.settings.lexicon)

    def forward(self, x):
        x = x.flatten(1)
        return Output(self.linear(x) + 50 * torch.eye(4, device=x.device)[self.pick], x)
"""
LEX, BIASED = "./own.py:Lex", "./own.py:Biased"
CLASSES = sorted(set(tiny.toy_rows(1, 0)[1]))


@pytest.fixture(autouse=True)
def own(toy):
    (toy.folder / "own.py").write_text(OWN)
    (toy.folder / "words/deep/er").mkdir(parents=True)
    (toy.folder / "other.txt").write_text("2")
    pick(toy, 0)


def pick(toy, number):
    for name in ("pick.txt", "words/deep/er/pick.txt"):
        (toy.folder / name).write_text(str(number))


def study(toy, fixed=None, **keys):
    return toy.study({"method": LEX, **(fixed or {})}, **{"seeds": 1} | keys)


def predicted(toy, name):
    model = search.export(toy.out, toy.folder / name).folder
    return lambda: search.predict(model, ["so"], trust_code=True).read_all()["prediction"][0].as_py()


@pytest.mark.parametrize(
    ("fixed", "keys", "again"),
    [
        ({}, {}, 1),
        ({"lexicon": "./words"}, {}, 1),
        ({"lexicon": {"inner": ["words/"]}}, {}, 1),
        ({"method": BIASED, "lexicon": "./pick.txt"}, {}, 1),
        ({}, {"compare": {"lexicon": ["./pick.txt", "other.txt"]}}, 1),
        ({}, {"variants": {"a": {"lexicon": "./words"}, "b": {"lexicon": "other.txt"}}}, 1),
        ({}, {"tune": {"lexicon": ["./pick.txt", "./words"]}}, 3),
    ],
)
def test_an_edit_trains_again_the_trials_that_name_the_file(toy, fixed, keys, again):
    path = study(toy, fixed, **keys)
    assert toy.run(path).exit_code == 0
    pick(toy, 0)
    (toy.folder / "words/.hidden").write_text("history")
    assert toy.run(path).trained == 0
    pick(toy, 1)
    [note, *_] = [note for note in search.plan(path, toy.out).warnings if "changed" in note]
    assert note.endswith("changed, so the trials whose settings name it are trained again.")
    assert toy.run(path).trained == again


def test_a_plan_says_why_results_from_before_paths_were_hashed_do_not_count(toy):
    toy.run(study(toy))
    manifest = json.loads((toy.out / "manifest.json").read_text())
    del manifest["named_paths"]
    (toy.out / "manifest.json").write_text(json.dumps(manifest))
    assert "pick.txt was not hashed before" in " ".join(search.plan(study(toy), toy.out).warnings)


@pytest.mark.parametrize("method", [LEX, BIASED])
@pytest.mark.parametrize("lexicon", ["pick.txt", "./words"])
def test_an_export_holds_what_the_study_read_and_needs_the_file_no_more(toy, method, lexicon):
    pick(toy, 3)
    toy.run(study(toy, {"method": method, "lexicon": lexicon}))
    answer = predicted(toy, "model")
    pick(toy, 1)
    with pytest.raises(StudyError, match="has changed since the study ran"):
        predicted(toy, "stale")
    shutil.rmtree(toy.folder / "words")
    (toy.folder / "pick.txt").unlink()
    assert answer() == CLASSES[3]


@pytest.mark.parametrize("kernel", ["linear", "out", ".", "/", "x" * 5000], ids=lambda word: word[:6])
def test_a_word_that_happens_to_name_something_arrives_as_typed(toy, kernel):
    (toy.folder / "linear").write_text("unrelated")
    path = study(toy, {"kernel": kernel})
    assert toy.run(path).exit_code == 0 and toy.run(path).trained == 0
    assert ("write ./linear" in " ".join(search.plan(path).warnings)) == (kernel == "linear")


@pytest.mark.parametrize("fixed", [{"output_dir": None}, {"method": "./own.py:Tracing", "trace": None}])
def test_a_folder_that_the_method_writes_to_does_not_undo_its_trials(toy, fixed):
    (toy.folder / "runs").mkdir()
    path = study(toy, {name: value or str(toy.folder / "runs") for name, value in fixed.items()}, seeds=2)
    assert toy.run(path).exit_code == 0 and (toy.folder / "runs/seen.txt").is_file()
    assert toy.run(path).trained == 0


def test_results_inside_a_named_folder_are_not_part_of_it(toy):
    path, out = study(toy, {"lexicon": "./words"}, seeds=2), toy.folder / "words/out"
    assert toy.run(path, out).exit_code == 0 and toy.run(path, out).trained == 0


def test_a_file_that_changes_in_a_run_stops_it_before_a_trial_gets_the_wrong_id(toy):
    result = toy.run(study(toy, {"spoils": True}, seeds=3))
    assert "pick.txt has changed since it was first read" in result.stopped
    assert (result.trained, result.failed) == (1, 0)


def test_a_huge_folder_is_found_but_not_hashed_and_the_table_says_so(toy, monkeypatch):
    monkeypatch.setattr(paths, "MOST_FILES", 0)
    result = toy.run(study(toy, {"lexicon": "./words"}))
    assert result.exit_code == 0 and "neither hashed nor sent" in " ".join(result.table.page.notes)


def test_a_submitted_study_takes_its_paths_along_and_its_results_merge_at_home(toy, tmp_path_factory):
    head = tmp_path_factory.mktemp("head")
    (toy.folder / "words/.env").write_text("secret")
    variants = {"default": {}, "nested": {"lexicon": {"inner": [str(toy.folder / "words")]}}}
    variants["file"] = {"lexicon": str(toy.folder / "other.txt")}
    before = load_study(study(toy, {"encoder": "none"}, variants=variants))
    bundle, file = stage(before, Design.of(before).paths)
    with zipfile.ZipFile(bundle.write(head)) as archive:
        archive.extractall(head)
    assert not list(head.rglob(".env")) and str(toy.folder) not in (head / file).read_text()
    toy.run(before)
    assert toy.run(head / file, head / "out").exit_code == 0
    assert toy.scores(head / "out") == toy.scores() and search.pull(head / "out", toy.out).merged
    assert len(json.loads((toy.out / "manifest.json").read_text())["cells"]) == 3

    pick(toy, 1)
    toy.run(before)
    with pytest.raises(StudyError, match=r"its pick\.txt is another version"):
        search.pull(head / "out", toy.out)


@pytest.mark.parametrize("lexicon", ["pick.txt", "./words"])
def test_another_node_gets_a_copy_of_just_what_is_named(toy, lexicon):
    design = Design.of(load_study(study(toy, {"lexicon": lexicon})))
    [named] = design.paths
    allocation = type("Allocation", (), {"threads": 1, "gpus": 0})
    folder, sizes = _worker_setup(design, allocation, Folder(toy.out)).encoders[named.revision]
    copy = named.at(bring_encoder(named, folder, sizes))
    pick(toy, 1)
    copy.check_unchanged()
    assert [file.read_text() for file in copy.members()] == ["0"] and len(Folder(copy.folder).list()) == 1


@pytest.mark.ray
def test_workers_in_another_folder_find_the_file(toy):
    study(toy, compare={"lexicon": ["pick.txt", "./words"]})
    done = toy.command("run", "study.yaml", "--out=out", "--workers=1")
    assert done.returncode == 0, done.stderr
    assert [trial["status"] for trial in toy.trials()] == ["ok", "ok"]
