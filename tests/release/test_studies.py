"""A stored study of each kind: folds, further test sets, several labels, pairs and a user's whole model."""

import json
import shutil
from pathlib import Path

import pytest

import search
from search.store.manifest import Manifest
from tests.release import pins

RECORDED = pins.read("studies/recorded.json")
MODELS = [(kind, variant) for kind, study in RECORDED.items() for variant in study["exports"]]


@pytest.fixture
def studies(tmp_path):
    """A copy of the studies and their encoder, far from where they were made."""
    shutil.copytree(pins.PINNED / "encoder", tmp_path / "encoder")
    return shutil.copytree(pins.STUDIES, tmp_path / "studies")


@pytest.mark.parametrize("kind", RECORDED)
def test_the_output_has_the_same_trials_and_means(studies, kind):
    out = studies / kind / "output"
    assert pins.trials(out) == RECORDED[kind]["trials"]
    pins.assert_same_means(out, RECORDED[kind]["means"])


@pytest.mark.parametrize("kind", RECORDED)
def test_its_status_and_report_have_every_cell(studies, kind):
    out, variants = studies / kind / "output", RECORDED[kind]["exports"]
    status = search.status(out)
    assert status.state == "done"
    assert [cell.failed for cell in status.cells] == [0] * len(variants)
    page = Path(search.report(out).path).read_text(encoding="utf-8")
    assert all(variant in page for variant in variants)


def test_its_tuning_trials_get_no_column_for_a_score_that_they_lack(studies):
    shown = search.table(studies / "folds" / "output", view="trials").render()
    assert "Weighted F1" in shown and "Scaled NLL" not in shown


@pytest.mark.parametrize(("kind", "variant"), MODELS)
def test_a_stored_export_predicts_as_it_did(studies, kind, variant):
    folder, stored = studies / kind / "exports" / variant, RECORDED[kind]["exports"][variant]
    if "encoder" in stored:
        shutil.copytree(pins.PINNED / "encoder", folder / stored["encoder"], dirs_exist_ok=True)
    pins.assert_same_predictions(folder, stored["predicted"], pairs=kind == "pairs")


@pytest.mark.parametrize(("kind", "variant"), MODELS)
def test_the_output_exports_to_the_same_model(studies, kind, variant):
    """Results hold no weights of a user's whole model, so that one is trained again from the data."""
    folder, stored = studies / "model", RECORDED[kind]["exports"][variant]
    exported = search.export(
        studies / kind / "output",
        folder,
        where={"variant": variant},
        base=studies,
        trust_code=variant == "whole",
    )
    assert exported.trial_id == stored["trial"]
    pins.assert_same_predictions(folder, stored["predicted"], pairs=kind == "pairs")


def test_a_model_that_does_not_train_again_to_its_recorded_scores_is_refused(studies):
    manifest = studies / "one-split" / "output" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("votes + self.smoothing", "votes + 9 * self.smoothing"))
    with pytest.raises(search.StudyError, match="does not come out the same now: its validation nll was"):
        search.export(
            manifest.parent, studies / "model", where={"variant": "whole"}, base=studies, trust_code=True
        )
    assert not (studies / "model").exists()


def test_a_manifests_labels_are_written_as_they_were_stored():
    stored = pins.read("studies/folds/output/manifest.json")
    written = json.loads(Manifest.model_validate(stored).model_dump_json())["datasets"]["data"]
    assert list(written.items())[:5] == list(stored["datasets"]["data"].items())[:5]
    assert "labels" not in written
