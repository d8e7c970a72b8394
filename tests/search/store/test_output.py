import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import save

from cluster.publishing import SET_ASIDE
from cluster.storage import Folder
from search.errors import OutputLostError, StudyError
from search.store import schema
from search.store.manifest import carried_over, read_manifest, write_manifest
from search.store.output import opened
from search.store.records import Record, counted, read_records, write_points, write_records
from search.store.results import Results
from tests import synthetic

ID = "a" * 24
DAMAGE = {"empty": lambda content: b"", "cut": lambda content: content[:-5]}


@pytest.fixture
def folder(tmp_path):
    return synthetic.build(tmp_path / "out", {"method": ["mlp"]}, lambda trial: 0.5, seeds=2, index=True)


def notes_on_opening(folder, name="synthetic"):
    notes = []
    with opened(folder, name, notes.append):
        return notes


def set_aside(folder):
    return {name.split("/", 2)[2]: folder.read(name) for name in folder.list(SET_ASIDE)}


def counted_ends(folder):
    records = counted(read_records(folder))
    return dict(zip(records["trial_id"].to_pylist(), records["ended"].to_pylist(), strict=True))


def add_trial(folder, ended=5.0, rows=4):
    """Gives the name of each of its files."""
    rng, tensors = np.random.default_rng(0), save({"w": np.ones(9)}, {"epoch": "1"})
    table = synthetic.prediction_table(np.zeros(rows, int), rng.dirichlet(np.ones(4), rows))
    files = {
        "predictions": (schema.predictions_file(ID), schema.to_parquet(table)),
        "sample": (schema.sample_file(ID), schema.to_parquet(table)),
        "weights": (schema.weights_file(ID), tensors),
        "checkpoint": (schema.checkpoint_file(ID), tensors),
    }
    for name, content in files.values():
        folder.write(name, content)
    write_points(folder, {"key": {"lr": 1}})
    record = write_records(folder, [Record(ID, "final", "ok", 0, 0, "{}", {"nll": 1.0}, ended=ended)])
    others = {"record": record, "manifest": schema.MANIFEST, "points": schema.POINTS}
    return {kind: name for kind, (name, _) in files.items()} | others


def test_a_sound_output_with_strays_is_opened_without_a_word(folder):
    add_trial(folder)
    for name in ("trials/._x.parquet", "predictions/mine.parquet", f"weights/._{ID}.safetensors"):
        folder.write(name, b"")
    assert notes_on_opening(folder) == []
    assert set_aside(folder) == {}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize(
    "kind", ["record", "manifest", "predictions", "checkpoint", "weights", "sample", "points"]
)
def test_a_damaged_file_is_set_aside_and_named(folder, kind, how):
    name = add_trial(folder)[kind]
    notes_on_opening(folder)
    folder.write(name, content := DAMAGE[how](folder.read(name)))
    [note] = notes_on_opening(folder)
    assert name in note
    assert set_aside(folder) == {name: content}
    assert (ID in counted_ends(folder)) == (kind not in ("record", "predictions"))
    assert notes_on_opening(folder) == []


@pytest.mark.parametrize(
    ("rows", "damage"), [(2000, lambda old: old[:9000] + bytes(4096) + old[13096:]), (90_000, DAMAGE["cut"])]
)
def test_the_record_that_counts_is_the_one_that_made_the_predictions_anew(folder, rows, damage):
    name = add_trial(folder, rows=rows)["predictions"]
    assert notes_on_opening(folder) == []
    folder.write(name, damage(folder.read(name)))
    assert Results(folder).predictions(ID) is None
    notes_on_opening(folder)
    add_trial(folder, ended=7.0)
    assert counted_ends(folder)[ID] == 7.0


@pytest.mark.parametrize("name", [schema.INDEX, schema.POINTS])
def test_another_programs_parquet_file_is_set_aside(folder, name):
    folder.write(name, content := schema.to_parquet(pa.table({"x": [1]})))
    [note] = notes_on_opening(folder)
    assert name in note and set_aside(folder) == {name: content}


@pytest.mark.parametrize("name", [schema.MANIFEST, schema.LOCK])
def test_another_programs_json_file_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"icons": []}')
    with pytest.raises(StudyError, match=f"{name} is not .*episweep's"):
        notes_on_opening(Folder(tmp_path))
    assert (tmp_path / name).read_text() == '{"icons": []}'


def test_another_study_is_named_and_keeps_its_manifest(folder):
    [note] = notes_on_opening(folder, "mine")
    assert "another study, 'synthetic'" in note
    assert set_aside(folder) == {"manifest.json": folder.read("manifest.json")}


def replace_by_a_copy(out):
    shutil.copytree(out.rename(out.with_name("old")), out)


def empty(out):
    for path in out.glob("*.*"):
        if not path.name.startswith("."):
            path.unlink()


@pytest.mark.parametrize(
    "mishap", [lambda out: out.rename(out.with_name("new")), shutil.rmtree, replace_by_a_copy, empty]
)
def test_a_run_notices_that_its_folder_has_gone(folder, tmp_path, mishap):
    with opened(folder, "synthetic", print) as output:
        output.check()
        assert (output.previous.name, output.lost) == ("synthetic", None)
        mishap(tmp_path / "out")
        left = folder.list()
        with pytest.raises(OutputLostError, match="renamed, removed or replaced"):
            output.check()
        assert output.lost
    assert folder.list().keys() == left.keys()


def test_the_versions_behind_records_that_name_none_outlive_upgrades(folder):
    def rerun(torch):
        previous = read_manifest(folder)
        fresh = previous.model_copy(
            update={"versions": {"torch": torch, "bert": "abc"}, "earlier_versions": None}
        )
        write_manifest(folder, carried_over(fresh, previous))

    manifest = read_manifest(folder)
    slots = [*manifest.slots, manifest.slots[0]._replace(trial_id=ID)]
    write_manifest(
        folder, manifest.model_copy(update={"versions": {"torch": "1", "bert": "abc"}, "slots": slots})
    )
    rerun("2")
    assert Results(folder).versions == {"torch": "1", "bert": "abc"}
    write_records(folder, [Record(ID, "final", "ok", 0, 0, "{}", versions='{"torch": "2"}')])
    rerun("3")
    assert [json.loads(each)["torch"] for each in Results(folder).trials["versions"].to_pylist()] == [
        "1",
        "1",
        "2",
    ]
    assert Results(folder).versions["torch"] == "1, 2"
