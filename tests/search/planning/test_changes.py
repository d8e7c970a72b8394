import shutil

import pytest

from search.planning.changes import reasons_to_retrain
from search.planning.design import Design
from search.store.manifest import Manifest
from search.study import load_study


def manifest(study, *overrides):
    return Design.of(load_study(study, overrides)).manifest()


def stored(study):
    return Manifest.model_validate_json(manifest(study).model_dump_json())


def edit_training_rows(toy, edit):
    header, *rows = (toy.folder / "train.csv").read_text().splitlines()
    (toy.folder / "train.csv").write_text("\n".join([header, *edit(rows)]))


def test_what_keeps_the_earlier_trials_needs_no_reason(toy):
    earlier = stored(toy.odd_study(tune={"lr": [0.1, 0.01]}))
    moved = str(shutil.copytree(toy.encoder, toy.folder / "moved"))
    later = manifest(toy.odd_study({"encoder": moved}, tune={"lr": [0.1, 0.01]}, seeds=5))
    assert reasons_to_retrain(earlier, later) == reasons_to_retrain(None, later) == []
    earlier = stored(toy.study())
    assert reasons_to_retrain(earlier, manifest(toy.study(compare={"shots": [5, 10]}))) == []


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (sorted, "the rows or their order changed"),
        (lambda rows: rows[1:], "the number of rows changed (train "),
        (lambda rows: [*rows, "a new text,novel"], "the classes changed (new: 'novel')"),
    ],
)
def test_a_change_of_the_rows_is_named(toy, edit, reason):
    earlier = stored(toy.study())
    edit_training_rows(toy, edit)
    later = manifest(toy.study())
    [found] = reasons_to_retrain(earlier, later)
    assert reason in found and later.digest != earlier.digest


def test_new_label_words_are_named(toy):
    earlier = stored(toy.study())
    words = f"data.words={{{earlier.datasets['data'].labels.names[0]}: other}}"
    [found] = reasons_to_retrain(earlier, manifest(toy.study(), words))
    assert "the label words changed" in found


def test_a_setting_is_named_with_both_values_and_the_cells_that_read_it(toy):
    compare = {"method": ["mlp", "probe"]}
    earlier = stored(toy.study(compare=compare))
    [found] = reasons_to_retrain(earlier, manifest(toy.study({"lr": 0.5}, compare=compare)))
    assert found.startswith("`lr` changed from 0.01 to 0.5 in method=mlp, so")
    [found] = reasons_to_retrain(earlier, manifest(toy.study(compare=compare, tune={"lr": [1, 2]})))
    assert "from 0.01 to {choices: [1, 2]}" in found


def test_another_method_is_one_reason(toy):
    earlier = stored(toy.study())
    [found] = reasons_to_retrain(earlier, manifest(toy.study({"method": "probe"})))
    assert found.startswith("`method` changed from mlp to probe, so")


def test_edited_code_and_a_replaced_encoder_are_named(toy):
    earlier = stored(toy.odd_study())
    earlier = earlier.model_copy(update={"versions": earlier.versions | {toy.encoder: "older"}})
    with (toy.folder / "odd.py").open("a") as code:
        code.write("EDITED = True\n")
    encoder, method = reasons_to_retrain(earlier, manifest(toy.odd_study()))
    assert f"encoder {toy.encoder} changed" in encoder
    assert "method ./odd.py:Odd changed" in method
