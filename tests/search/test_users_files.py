"""No command loses a file that is not episweep's."""

import shlex
import shutil

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import search
from cluster.errors import ClusterError
from search import cli
from search.errors import StudyError
from tests import synthetic
from tests.release import pins
from tests.search.toy import Toy

WRITING = {
    "run": ["{study} --out . --workers 0"],
    "pull": ["{out} --to .", "{out} --to . --tables"],
    "report": ["{out} --to ."],
    "best": ["{out} --to best.yaml"],
    "history": ["{out}"],
    "init": ["{texts}"],
    "studies": ["demo --to demo.yaml"],
    "export": ["{out} --to model"],
    "cluster init": ["aws --ssh-from 192.0.2.1"],
    "cluster pack": ["--to packed"],
}
REPLACING_THE_NAMED_FILE = {
    "table": ["{out} --to named.csv"],
    "predict": ["{model} {texts} --to named.csv"],
    "rank": ["{model} {texts} --to named.csv"],
}
WRITING_NOTHING = {
    "plan": ["{study} --out ."],
    "doctor": [],
    "fetch": ["{study}"],
    "status": ["{out}"],
    "data": ["{texts}"],
    "evaluate": ["{model} {texts}"],
    "cache list": [""],
    "cache clear": [""],
}
ONLY_TALKING_TO_A_HEAD = {f"cluster {name}" for name in ("check", "submit", "resume", "list", "logs", "stop")}
LINES = WRITING | REPLACING_THE_NAMED_FILE | WRITING_NOTHING


@pytest.fixture(scope="module")
def places(tmp_path_factory, toy_encoder):
    toy = Toy(tmp_path_factory.mktemp("project"), toy_encoder)
    study = toy.study(tune={"lr": [0.01, 0.1]}, search={"trials": 2}, seeds=1)
    toy.run(study)
    model = search.export(toy.out, toy.folder / "model").folder
    return {"study": study, "out": toy.out, "model": model, "texts": toy.folder / "test.csv"}


def refusal(line, places):
    """Runs the command, and gives its error if it has one."""
    words = [word.format(**places) for word in shlex.split(line)]
    try:
        assert CliRunner().invoke(cli.build(), words, catch_exceptions=False).exit_code == 0
    except (StudyError, ClusterError) as error:
        return str(error)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def set_aside(folder):
    return {name.split("/", 1)[1]: content for name, content in files_in(folder / "set-aside").items()}


def test_every_command_is_listed():
    commands = typer.main.get_command(cli.build()).commands
    found = {
        f"{name} {inner}".strip()
        for name, each in commands.items()
        for inner in getattr(each, "commands", [""])
    }
    assert found == LINES.keys() | ONLY_TALKING_TO_A_HEAD


@pytest.mark.parametrize(("command", "rest"), [(name, rest) for name in LINES for rest in LINES[name]])
def test_a_folder_full_of_foreign_files_of_the_names_that_it_writes(
    places, tmp_path, monkeypatch, command, rest
):
    empty, full = tmp_path / "empty", tmp_path / "full"
    empty.mkdir()
    monkeypatch.chdir(empty)
    assert refusal(f"{command} {rest}", places) is None
    written = files_in(empty)
    assert bool(written) != (command in WRITING_NOTHING)

    passing = ["lock.json", ".mine.partial", ".named.csv.partial", "tables/settings.csv", "tables/pareto.md"]
    foreign = {name: f"my own {name}".encode() for name in [*written, *passing]}
    for name, content in foreign.items():
        (full / name).parent.mkdir(parents=True, exist_ok=True)
        (full / name).write_bytes(content)
    monkeypatch.chdir(full)
    # A refusal names what is in the way. With that moved, the command has to get past the others.
    while cause := refusal(f"{command} {rest}", places):
        next(path for path in full.iterdir() if path.name in cause).rename(full / f"moved-{len(cause)}")
    kept = set(files_in(full).values())
    lost = {name for name, content in foreign.items() if content not in kept}
    assert lost == ({"named.csv"} if command in REPLACING_THE_NAMED_FILE else set())
    for name in (name for name in written if name.startswith(("tables/", "figures/", "report"))):
        assert (full / name).read_bytes() != foreign[name]


@pytest.mark.parametrize(
    "line",
    [
        "predict {model} {texts} --to {texts}",
        "rank {model} {texts} --to {model}/model.json",
        "predict {model} {texts} --to {model}/encoder/config.json",
        "table {out} --to {out}/manifest.json",
        "table {out} --to {record}",
    ],
)
def test_an_input_is_not_replaced_even_if_it_is_named(places, line):
    before = files_in(places["out"].parent)
    record = next((places["out"] / "trials").iterdir())
    assert "is an input" in refusal(line, places | {"record": record})
    assert files_in(places["out"].parent) == before


def test_a_run_replaces_its_own_tables_and_keeps_one_that_was_edited(places, tmp_path, capsys):
    def run(*overrides):
        search.run(places["study"], tmp_path, overrides=overrides, workers=0, progress=False)
        return capsys.readouterr().err

    assert "set-aside" not in run() + run("seeds=2")
    (tmp_path / "tables/comparison.tex").write_text("with my caption")
    assert "moved tables/comparison.tex to" in run("tune=null", "search=null")
    assert set_aside(tmp_path) == {"tables/comparison.tex": b"with my caption"}
    assert not (tmp_path / "tables/settings.csv").exists()

    shutil.rmtree(tmp_path / "set-aside")
    before = files_in(tmp_path)
    run("name=other", "seeds=3")
    for name in ("manifest.json", "trials.parquet", "tables/comparison.csv"):
        assert set_aside(tmp_path)[name] == before[name]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda out, to: search.pull(out, to, tables=True), "tables/comparison.csv"),
        (lambda out, to: search.report(out, to=to), "report.html"),
    ],
)
def test_a_study_follows_itself_into_a_folder_and_spares_another_of_its_name(tmp_path, write, name):
    def made(out, seeds):
        synthetic.build(tmp_path / out, {}, lambda trial: trial.seed / 10, seeds=seeds)
        write(tmp_path / out, tmp_path / "paper")
        return (tmp_path / "paper" / name).read_bytes()

    assert made("first", 2) != (first := made("first", 3))
    assert not set_aside(tmp_path / "paper")
    made("second", 4)
    assert set_aside(tmp_path / "paper")[name] == first


def test_pulls_of_a_growing_study_set_aside_only_what_the_user_changed(tmp_path):
    out, home = tmp_path / "out", tmp_path / "home"
    for seeds, tables in ((2, True), (3, False), (4, True), (5, False)):
        source = synthetic.build(out, {}, lambda trial: trial.seed / 10, seeds=seeds)
        source.write("logs/train.log", b"line\n" * seeds)
        search.pull(out, home, tables=tables)
    assert not set_aside(home)
    (home / "logs/train.log").write_text("mine")
    search.pull(out, home)
    assert set_aside(home) == {"logs/train.log": b"mine"}


def test_a_report_on_pulled_results_meets_no_figures_of_the_sources_report(tmp_path):
    out, home = tmp_path / "out", tmp_path / "home"
    for seeds in (2, 3):
        synthetic.build(out, {"shots": [5, 10]}, lambda trial: trial.seed / 10, seeds=seeds)
        if seeds == 2:
            assert search.report(out).figures
        search.pull(out, home)
    search.report(home)
    assert not set_aside(home)


def test_an_earlier_releases_tables_may_have_been_edited_and_so_are_kept_once(tmp_path):
    home = shutil.copytree(pins.PINNED / "output", tmp_path / "home")
    (home / "tables/comparison.tex").write_text("with my caption")
    search.pull(pins.PINNED / "output", home)
    kept = files_in(home / "set-aside")
    assert set_aside(home)["tables/comparison.tex"] == b"with my caption"
    assert not any("/trials/" in name or "/predictions/" in name for name in kept)
    search.pull(pins.PINNED / "output", home)
    assert files_in(home / "set-aside") == kept


def test_init_keeps_an_edited_copy_of_a_frames_rows(places, tmp_path):
    frame = pd.read_csv(places["texts"])
    search.init(frame, tmp_path / "study.yaml")
    search.init(frame, tmp_path / "study.yaml", force=True)
    [rows] = tmp_path.glob("*.parquet")
    rows.write_text("edited")
    with pytest.raises(StudyError, match=f"{rows.name} exists"):
        search.init(frame, tmp_path / "study.yaml", force=True)
    assert rows.read_text() == "edited"
