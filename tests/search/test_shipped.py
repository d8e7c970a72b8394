"""The studies that ship with the package."""

import pytest

import search
from search.study import load_study
from search.study.document import shipped_studies
from tests import tiny
from tests.llms import build_llm


@pytest.mark.parametrize("name", shipped_studies())
def test_each_is_valid_and_opens_with_the_command_that_runs_it(name):
    assert load_study(name).raw["description"]
    assert shipped_studies()[name].read_text().startswith(f"# episweep run {name} --out ")


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return build_llm(tmp_path_factory.mktemp("llm"))


@pytest.mark.parametrize("name", shipped_studies())
def test_each_plans_on_toy_data(name, toy, llm):
    """Planning resolves every cell at the corners of its space, so it finds settings that clash."""
    raw = dict(load_study(name).raw)
    data = {split: str(toy.folder / f"{split}.csv") for split in ("train", "validation", "test")}
    data["unknown"] = ["fear"]
    if raw.get("data", {}).get("target") == "number":
        data = data | {"unknown": [], "target": "number", "rename": dict(zip(tiny.CUES, "1234", strict=True))}
    if "datasets" in raw:
        raw["datasets"] = {key: data | {"fixed": own.get("fixed")} for key, own in raw["datasets"].items()}
        for own in raw["datasets"].values():
            own["fixed"] = {key: value for key, value in (own["fixed"] or {}).items() if key != "max_length"}
    else:
        raw["data"] = data
    overrides = [f"encoder={toy.encoder}", f"llm={llm}", "max_length=32", "top_layers=1"]
    planned = search.plan(raw, overrides=overrides)
    assert planned.trials >= len(planned.cells) > 0


def test_one_can_be_copied_out_but_never_over_a_file(toy):
    assert "decide-methods" in toy.command("studies").stdout
    assert toy.command("studies", "demo", "--to", "mine.yaml").returncode == 0
    assert (toy.folder / "mine.yaml").read_text() == shipped_studies()["demo"].read_text()
    assert toy.command("studies", "inits", "--to", "mine.yaml").returncode == 2
    assert (toy.folder / "mine.yaml").read_text() == shipped_studies()["demo"].read_text()


@pytest.mark.parametrize("name", shipped_studies())
def test_none_tunes_on_nll(name):
    study = load_study(name)
    is_tuned = study.tune or any(variant.tune for variant in study.variants.values())
    assert not (is_tuned and {"nll", "joint_nll"} & set(study.search.objectives(study.metrics)))
