"""The guide's ports of a Trainer script and of a Ray Tune function."""

import runpy
import shutil

import pyarrow.parquet as pq
import pytest

import episweep
from models.runtime import using_threads
from tests import tiny
from tests.manual.pages import ROOT, blocks

pytestmark = pytest.mark.slow

PAGE = "docs/own-code.md#A function"


def save(folder, name, position):
    """The script before and after its changes, and the study."""
    lines = blocks(PAGE, "diff")[position].splitlines()
    for file, left_out in (("before.py", "+"), (f"{name}.py", "-")):
        (folder / file).write_text("\n".join(line[1:] for line in lines if not line.startswith(left_out)))
    (folder / f"{name}.yaml").write_text(blocks(PAGE, "yaml")[position])
    assert f"episweep run {name}.yaml" in blocks(PAGE, "sh")[position]
    return folder / f"{name}.yaml"


def test_the_trainer_script_trains_what_it_trained_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    model = tiny.build_encoder(tmp_path / "sentence-transformers" / "all-MiniLM-L6-v2")
    shutil.copyfile(ROOT / "data_prep/presets/demo.csv", "messages.csv")
    study = save(tmp_path, "finetune", 0)
    quick = ["seeds=1", "epochs=2", "search.trials=2"]
    assert episweep.run(study, "out", overrides=quick, workers=0, threads=1).exit_code == 0
    *tuning, final = pq.read_table("out/trials.parquet").to_pylist()
    assert {(trial["status"], trial["epochs_run"]) for trial in tuning} == {("ok", 2)}
    config = {"model": str(model), "rows": "messages.csv", "epochs": 2, "lr": final["lr"]}
    with using_threads(1):
        assert final["test_accuracy"] == runpy.run_path("before.py")["train"](config, final=True)
    [ours], [own] = (
        tmp_path.glob(f"{folder}/checkpoint-*/model.safetensors")
        for folder in (f"out/folders/{final['trial_id']}", "checkpoints")
    )
    assert ours.read_bytes() == own.read_bytes()
    assert "eval_accuracy" in (tmp_path / "out" / "logs" / f"{final['trial_id']}.log").read_text()


@pytest.mark.ray
def test_the_tune_function_is_tuned_and_decided(tmp_path):
    result = episweep.run(save(tmp_path, "digits", 1), tmp_path / "out", overrides=["decide.most=4"])
    assert result.exit_code == 0
    assert episweep.status(result.out).pruned
    assert [0.01 < mean < 0.08 for mean in result.table.to_pandas()["mean"]] == [True, True]
    assert "does not declare `final`" in " ".join(result.table.render().split())
