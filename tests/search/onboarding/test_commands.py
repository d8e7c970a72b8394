"""`episweep data` and `episweep init`, as commands and as calls."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import data_prep
import search
from data_prep import DataError, DataSpec
from search.cli import build, onboarding
from search.errors import StudyError
from search.onboarding import recipe
from search.planning.design import Design
from search.store.results import Results
from search.study import load_study
from tests.data_prep.tables import as_csv, as_json_lines, numbered


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moods.csv").write_text(as_csv(numbered(joy=40, love=30, anger=20)))
    return tmp_path


def run(*arguments):
    result = CliRunner().invoke(build(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_json_gives_rows_classes_and_fingerprint():
    shown = json.loads(run("data", "moods.csv", "--format", "json"))
    assert (shown["rows"], shown["classes"]) == (90, {"anger": 20, "joy": 40, "love": 30})
    assert shown["fingerprint"] == search.data("moods.csv").fingerprint


def test_every_option_of_a_study_has_a_flag():
    assert set(onboarding._FLAGS) == set(DataSpec.model_fields) - {"file"}


def test_flags_take_the_shapes_of_a_study():
    arguments = [
        "--rename",
        "anger=rage",
        "--merge",
        "good=joy,love",
        "--split",
        "0.5,0.5",
        "--tree",
        "all=good,rage",
    ]
    shown = json.loads(run("data", "moods.csv", "-f", "json", "--header", *arguments))
    assert shown["splits"] == {split: {"good": 35, "rage": 10} for split in ("train", "validation")}
    assert shown["tree"] == {"all": ["good", "rage"]}


def test_a_repeated_flag_loses_nothing():
    shown = json.loads(run("data", "moods.csv", "-f", "json", "--merge", "good=joy", "--merge", "good=love"))
    assert shown["classes"] == {"anger": 20, "good": 70}
    with pytest.raises(DataError, match="'joy' two new names"):
        onboarding.to_options({"rename": ["joy=glad", "joy=happy"]})


def test_init_writes_the_one_hot_columns_that_label_was_given(folder):
    rows = [("text", "spam", "ham", "seen"), *((f"text {n}", n % 2, 1 - n % 2, n // 20) for n in range(40))]
    (folder / "marks.csv").write_text(as_csv(rows))
    run("init", "marks.csv", "--label", "spam", "--label", "ham")
    assert load_study("study.yaml").datasets["data"].spec.label == ("spam", "ham")
    assert search.data("study.yaml").classes == {"ham": 20, "spam": 20}


def test_a_terminal_that_lacks_a_labels_letters_shows_their_codes(folder):
    (folder / "odd.csv").write_text(as_csv(numbered(zlý=4, good=4)), "utf-8")
    result = CliRunner(charset="ascii").invoke(build(), ["data", "odd.csv"], catch_exceptions=False)
    assert r"zl\xfd" in result.stdout


def test_a_tilde_without_its_slash_gets_a_message():
    with pytest.raises(DataError, match="no user's home folder"):
        search.data("~moods.csv")


def test_labels_and_texts_cannot_act_on_the_terminal(folder):
    (folder / "odd.csv").write_text(as_csv([*numbered(**{"[bold]a[/]": 4}), *[("\x1b[2Jgone", "b")] * 3]))
    shown = run("data", "odd.csv")
    assert "[bold]a[/]" in shown
    assert "repeat an earlier text: 2" in shown
    assert "\x1b" not in shown


def test_the_source_may_be_a_preset_or_a_study(folder):
    assert search.data("demo").rows == 480
    (folder / "studies").mkdir()
    (folder / "studies/s.yaml").write_text(
        "datasets: {own: {file: ../moods.csv, drop: love}, demo: {preset: demo}}"
    )
    assert search.data("studies/s.yaml", dataset="own").classes == {"anger": 20, "joy": 40}
    with pytest.raises(DataError, match="own, demo"):
        search.data("studies/s.yaml")


def test_a_mistake_exits_with_2_and_no_traceback():
    command = [sys.executable, "-m", "search", "data", "moods.csv", "--label", "lable"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean 'label'" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("to", ["study.yaml", "deep/er/study.yaml"])
def test_the_study_reads_the_same_rows_from_any_folder(folder, monkeypatch, to):
    printed = run("init", "moods.csv", "--to", to, "--drop", "love")
    expected = search.data("moods.csv", drop="love", folds=5)
    monkeypatch.chdir(folder.parent)
    assert replace(search.data(folder / to), notes=expected.notes) == expected
    assert printed == (folder / to).read_text()
    assert load_study(folder / to).axes == {
        "variant": ["prototype", "probe", "blend", "tfidf"],
        "shots": [5, "all"],
    }


def test_the_study_runs_as_it_stands(folder, toy_encoder):
    overrides = [f"fixed.encoder={toy_encoder}", "seeds=2"]
    result = search.run(
        search.init("moods.csv"), folder / "out", overrides=overrides, workers=0, progress=False
    )
    assert result.trained
    assert not result.failed
    assert {cell.settings.get("encoder") for cell in Results(folder / "out").manifest.cells} == {
        str(toy_encoder),
        None,
    }


def encoders_of(path):
    return {variant.fixed.get("encoder") for variant in load_study(path).variants.values()} - {None}


@pytest.mark.parametrize(
    ("others", "expected"), [(0, recipe.ENGLISH), (30, recipe.MULTILINGUAL), (60, recipe.MULTILINGUAL)]
)
def test_texts_that_are_not_all_english_get_multilingual_encoders(folder, others, expected):
    texts = ["Moja karta stále neprišla, čo mám teraz robiť"] * others
    texts += ["My card has still not arrived, what should I do now"] * (60 - others)
    rows = [(f"{text} {number}?", ("late", "lost")[number % 2]) for number, text in enumerate(texts)]
    (folder / "cards.csv").write_text(as_csv([("text", "label"), *rows]), "utf-8")
    assert encoders_of(search.init("cards.csv")) == set(expected)


@pytest.mark.parametrize(
    ("rows", "options", "folds"),
    [
        (600, {}, 5),
        (700, {}, 5),
        (600, {"folds": 8}, 8),
        (600, {"split": [0.8, 0.1, 0.1]}, 1),
        (50, {"test": "held.csv"}, 1),
    ],
)
def test_the_study_tests_on_every_row_unless_the_split_is_given(folder, rows, options, folds):
    (folder / "rows.csv").write_text(as_csv(numbered(joy=rows, anger=rows)))
    (folder / "held.csv").write_text("text,label\nso glad,joy\nso cross,anger\n")
    path = search.init("rows.csv", **options)
    assert search.data(path).folds == folds
    assert (f"# Made {folds} folds" in path.read_text()) == (folds > 1)


def test_the_study_tunes_on_its_own_metric():
    assert load_study(search.init("moods.csv")).search.tune_on is None


@pytest.mark.parametrize(
    ("options", "are_read"),
    [({}, False), ({"words": {"0": "bad"}}, False), ({"names": ["bad", "good"]}, True)],
)
def test_labels_that_are_ids_get_no_method_that_reads_them(folder, toy_encoder, options, are_read):
    (folder / "rows.csv").write_text(as_csv(numbered(**dict.fromkeys("01", 30))))
    study = load_study(search.init("rows.csv", **options), [f"fixed.encoder={toy_encoder}"])
    settings = {cell.axes["variant"]: cell.settings for cell in Design.of(study).cells}
    assert ("blend" in settings) == bool(settings["prototype"]["name_weight"]) == are_read


def test_unknown_classes_are_reported_on(folder, toy_encoder):
    run("init", "moods.csv", "--unknown", "anger")
    assert load_study("study.yaml").report == ["ood_auroc"]
    assert search.plan("study.yaml", overrides=[f"encoder={toy_encoder}"]).trials


def test_an_existing_file_is_replaced_only_by_force_and_the_data_never(folder):
    (folder / "study.yaml").write_text("mine")
    with pytest.raises(StudyError, match="--force"):
        search.init("moods.csv")
    assert (folder / "study.yaml").read_text() == "mine"
    assert "moods.csv" in search.init("moods.csv", force=True).read_text()
    with pytest.raises(StudyError, match="the data itself"):
        search.init("moods.csv", "moods.csv", force=True)


def test_output_redirected_to_the_study_file_is_no_conflict(folder):
    with (folder / "study.yaml").open("w") as file:
        subprocess.run([sys.executable, "-m", "search", "init", "moods.csv"], stdout=file, check=True)
    assert search.data("study.yaml").rows == 90


def test_users_text_stays_text_and_the_commented_options_work(folder):
    labels = ["no", "1.10", "null", 'a: "b" #c', "{x}\\", "ž\x7f😀"]
    rows = [("te\u2028xt: #1", "[label]"), *((f"same\nseeds: 1 {n // 2}", labels[n % 6]) for n in range(120))]
    (folder / "it's: #1.csv").write_text(as_csv(rows))
    path = search.init("it's: #1.csv", label="[label]")
    path.write_text(
        path.read_text().replace("  # words", "  words").replace("  # contrastive", "  contrastive")
    )
    path.write_text(path.read_text().replace("\n  #   ", "\n    "))
    study = load_study(path)
    [entry] = study.datasets.values()
    assert (len(study.seeds), len(study.variants)) == (2, 5)
    assert set(entry.spec.words) == set(data_prep.load(entry.spec, study.base)[0].classes) == set(labels)


def test_files_with_different_columns_still_give_a_study_that_loads(folder):
    (folder / "held.jsonl").write_text(as_json_lines([{"sentence": "so glad", "class": "joy"}]))
    assert search.data(search.init("moods.csv", test="held.jsonl")).splits["test"]["joy"] == 1


def test_data_too_small_to_run_gets_no_study(folder):
    (folder / "tiny.csv").write_text(as_csv(numbered(a=1, b=1)))
    with pytest.raises(DataError, match="cannot be split"):
        search.init("tiny.csv")
    assert not (folder / "study.yaml").exists()
