import shutil
import zipfile

import pytest

from cluster.bundle import original_path
from search.planning.design import Design
from search.remote.staging import stage
from search.study import load_study


def arrived(study, overrides, tmp_path):
    """The study before and after its journey. The project is gone by then."""
    before = load_study(study, overrides)
    digest = Design.of(before).manifest().digest
    bundle, file = stage(before)
    with zipfile.ZipFile(bundle.write(tmp_path)) as archive:
        archive.extractall(tmp_path / "head")
    shutil.rmtree(tmp_path / "project")
    after = load_study(tmp_path / "head" / file)
    assert Design.of(after).manifest().digest == digest
    return before, after


def test_relative_paths_arrive_as_typed(study, tmp_path):
    before, after = arrived(study, [], tmp_path)
    assert after.raw == before.raw
    assert original_path(str(after.base)) == str(before.base)


def test_the_order_of_axes_and_labels_that_look_like_numbers_survive(study, tmp_path):
    data = tmp_path / "project/data/my moods.csv"
    data.write_text(data.read_text().replace("joy", "1.10").replace("love", "no"))
    overrides = ["compare.batch_size=[8, 4]", "data.tree={null: [1.10, no], b: [anger, fear]}"]
    before, after = arrived(study, overrides, tmp_path)
    assert list(after.axes) == ["method", "weight_decay", "batch_size"]
    assert after.datasets == before.datasets


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.file=ROOT/data/my moods.csv", "encoder=ROOT/tiny", "method=ROOT/heads/mine.py:Mine"],
        ["data.file=~/data/my moods.csv", "encoder=~/tiny"],
        ["data.file=../data/my*.csv"],
        ["data.file=ROOT/d*a/**/*.csv"],
        ["data.file=~/data/*.csv"],
        ["data.file=link/../data/my moods.csv", "encoder=link/../tiny", "method=link/mine.py:Mine"],
        ["compare.method=[probe, ROOT/heads/mine.py:Mine]", "baseline.method=ROOT/heads/mine.py:Mine"],
        ["compare.method=null", "variants={a: {method: ROOT/heads/mine.py:Mine, encoder: ROOT/tiny}}"],
        ["tune.encoder={choices: [ROOT/tiny]}", "tune.method=[probe, ROOT/heads/mine.py:Mine]"],
        ["data=null", "datasets.encoder={file: ROOT/data/my moods.csv, fixed: {encoder: ROOT/tiny}}"],
    ],
)
def test_a_path_of_any_kind_in_any_place_is_sent(study, tmp_path, overrides, monkeypatch):
    project = tmp_path / "project"
    monkeypatch.setenv("HOME", str(project))
    (study.parent / "link").symlink_to(project / "heads")
    _, after = arrived(study, [each.replace("ROOT", str(project)) for each in overrides], tmp_path)
    assert str(project) not in str(after.raw)


def test_a_local_clone_of_a_hub_set_is_sent(study, tmp_path):
    bundle, file = stage(load_study(study, ["data.file=null", f"data.hub={tmp_path}/project/data"]))
    with zipfile.ZipFile(bundle.write(tmp_path)) as archive:
        archive.extractall(tmp_path / "head")
    after = load_study(tmp_path / "head" / file)
    clone = (after.base / after.datasets["data"].spec.hub).resolve()
    assert clone.is_relative_to(tmp_path / "head")
    assert (clone / "my moods.csv").is_file()


def test_a_method_from_an_installed_package_is_sent(study, tmp_path, monkeypatch):
    package = tmp_path / "project/site/lab_heads"
    shutil.copytree(tmp_path / "project/heads", package)
    (package / "__init__.py").touch()
    (package / "mine.py").write_text((package / "mine.py").read_text().replace("from gate", "from .gate"))
    monkeypatch.syspath_prepend(package.parent)
    _, after = arrived(study, ["method=lab_heads.mine:Mine"], tmp_path)
    assert (after.base / "lab_heads/gate.py").is_file()


def test_only_what_the_study_needs_is_sent(study, tmp_path):
    for private in ("studies/.env", "data/other.csv", "heads/notes.py", "tiny/pytorch_model.bin"):
        (tmp_path / "project" / private).touch()
    arrived(study, [], tmp_path)
    sent = {path.name for path in (tmp_path / "head").rglob("*")}
    assert sent.isdisjoint({".env", "other.csv", "notes.py", "pytorch_model.bin"})


def test_own_metrics_and_further_test_sets_arrive(study, tmp_path):
    (study.parent / "mine.py").write_text(
        "def score(labels, probabilities):\n    return probabilities.max()\n"
    )
    (study.parent / "other.csv").write_text("text,label\nso very happy,joy\nwe feel dread,fear\n")
    metric = f"{study.parent}/mine.py:score"
    changes = [f"metric={metric}", f"search.tune_on={metric}", f"data.tests.other={study.parent}/other.csv"]
    before, after = arrived(study, changes, tmp_path)
    assert after.metrics == before.metrics == tuple(before.own_metrics)
    assert after.datasets["data"].spec.tests == {"other": {"file": "./other.csv"}}
