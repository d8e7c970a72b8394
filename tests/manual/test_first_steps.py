"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from ruamel.yaml import YAML

import episweep
from search.study import load_study
from tests import tiny
from tests.manual.pages import PAGES, ROOT, blocks, follow


@pytest.mark.parametrize(
    "text",
    [
        text
        for page in (
            "README.md",
            "docs/study-file.md",
            "docs/deciding.md",
            "docs/methods.md",
            "docs/metrics.md#Uncertainty",
            "docs/data.md",
        )
        for text in blocks(page, "yaml")
    ],
)
def test_each_study_is_valid(text):
    study = YAML(typ="safe").load(text)
    assert load_study(study if "datasets" in study else {"data": {"preset": "demo"}} | study).seeds


@pytest.mark.ray
def test_a_new_user_can_follow_the_commands_and_calls(tmp_path):
    # Folders of these names stand in for the hub's models.
    tiny.build_encoder(tmp_path / "FacebookAI" / "roberta-base")
    tiny.build_encoder(tmp_path / "sentence-transformers" / "all-mpnet-base-v2", "sentence")
    shutil.copyfile(ROOT / "data_prep/presets/demo.csv", tmp_path / "messages.csv")
    follow("docs/first-study.md", tmp_path)
    assert len((tmp_path / "labelled.csv").read_text().splitlines()) == 1 + 480
    shutil.rmtree(tmp_path / "model")
    follow("docs/export.md", tmp_path)
    assert (tmp_path / "refit" / "model.json").exists()


@pytest.mark.real
def test_the_guide_runs_and_exports_the_real_setfit(tmp_path, real_encoder):
    model, saving = blocks("docs/own-code.md#A whole model", "python")
    (tmp_path / "rival.py").write_text(model + textwrap.indent(saving, "    "))
    (tmp_path / "study.yaml").write_text(*blocks("docs/own-code.md#A whole model", "yaml"))
    real_encoder(load_study(tmp_path / "study.yaml").fixed["encoder"])
    quick = ["seeds=1", "steps=2", "method=./rival.py:SetFit"]
    assert episweep.run(tmp_path / "study.yaml", tmp_path / "out", overrides=quick, workers=0).exit_code == 0
    exported = episweep.export(tmp_path / "out", tmp_path / "model")
    assert exported.test["accuracy"] > 0.7
    answers = episweep.predict(exported.folder, ["Please give me my money back."], trust_code=True).read_all()
    assert answers["prediction"].to_pylist() == ["refund"]


def test_the_script_in_the_python_guide_prints_what_the_page_shows(tmp_path):
    (tmp_path / "script.py").write_text(*blocks("docs/python.md", "python"))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert [done.stdout] == blocks("docs/python.md", "text"), done.stderr
    assert list(tmp_path.glob("*.pdf"))


def test_the_python_guide_lists_every_public_name():
    listed = (ROOT / "docs/python.md").read_text().partition("## What `episweep` gives")[2].partition("##")[0]
    assert [name for name in episweep.__all__ if f"`{name}`" not in listed] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        found = page.parent / target if target else page
        assert found.exists(), target
        assert not anchor or anchor in anchors(found), f"{target}#{anchor}"
