import shutil

import pytest

import search
from cluster.errors import ClusterError
from cluster.fetching import StoredSource
from cluster.storage import Folder
from search.errors import StudyError
from search.store.lock import locked
from search.store.manifest import write_manifest
from search.store.records import read_points, write_points
from search.store.results import Results
from tests.search.remote.project import slots

RECEIPT = ".episweep-tables.json"


@pytest.fixture
def run(study, tmp_path):
    def run(out, *overrides):
        out = out if "://" in out else tmp_path / out
        assert search.run(study, out, overrides=overrides, workers=0, progress=False).exit_code == 0
        return out

    return run


def tables(out):
    folder = Folder(out)
    found = {name: folder.read(name) for name in folder.list("tables") if name.endswith(".csv")}
    assert found
    return found


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_a_pull_gives_the_same_study_and_the_next_copies_only_what_is_new(run, tmp_path, kind, request):
    aws = request.getfixturevalue("aws") if kind == "bucket" else None
    source, home = run(aws.uri(f"{aws.new_bucket()}/out") if aws else "source"), tmp_path / "home"
    assert not search.pull(source, home).merged
    assert (slots(home), tables(home)) == (slots(source), tables(source))
    assert search.pull(source, home).files == 0

    before = Folder(source).list().keys()
    run(str(source), "seeds=3")
    assert search.pull(source, home).files == len(Folder(source).list().keys() - before) > 0
    assert (slots(home), tables(home)) == (slots(source), tables(source))


def test_two_runs_of_a_deciding_study_merge_into_the_longer(toy, tmp_path):
    def run(out, most):
        toy.run(
            toy.study(compare={"shots": [2, 3]}, seeds=1, decide={"margin": 1e-4, "most": most}),
            tmp_path / out,
        )
        return tmp_path / out

    home, source = run("home", 8), run("source", 4)
    before = tables(home)
    assert search.pull(source, home).merged
    assert tables(home) == before and search.status(home).cells[1].repeats == 8


def test_a_merge_never_leaves_a_deciding_study_done_with_its_verdicts_lost(toy, tmp_path):
    def run(out, shots, **keys):
        deciding = {"seeds": 1, "decide": {"margin": 1e-4, "most": 4}}
        toy.run(toy.study(compare={"shots": shots}, **deciding | keys), tmp_path / out)
        return tmp_path / out

    source = run("source", [2, 3])
    with pytest.raises(StudyError, match="needs repeats alike"):
        search.pull(source, run("once", [2, 3], seeds=2, decide=None))
    search.pull(source, run("home", [2, 4]))
    assert "must run again" in search.status(tmp_path / "home").reason


def test_a_study_edited_at_the_source_is_followed(run, tmp_path):
    search.pull(run("source"), tmp_path / "home")
    search.pull(run("source", "epochs=2"), tmp_path / "home")
    assert slots(tmp_path / "home") == slots(tmp_path / "source")


def test_a_running_studys_lock_checkpoints_and_half_files_stay_behind(run, tmp_path):
    source = Folder(run("source"))
    source.write("checkpoints/a.safetensors", b"state")
    (tmp_path / "source/trials/.half.partial").write_bytes(b"PAR1")
    with locked(source):
        search.pull(str(source), tmp_path / "home", weights=False)
    held = {path.name for path in (tmp_path / "home").rglob("*")}
    assert held.isdisjoint({"lock.json", "checkpoints", ".half.partial", "weights"})
    assert "predictions" in held


def test_an_interrupted_pull_leaves_no_record_without_its_files_and_goes_on(run, tmp_path, monkeypatch):
    source, home = run("source"), Folder(tmp_path / "home")
    total = search.pull(source, tmp_path / "whole").files
    read_many = StoredSource.read_many

    def one_file(self, sizes):
        yield next(read_many(self, sizes))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StoredSource, "read_many", one_file)
        for _ in range(total - 1):
            with pytest.raises(KeyboardInterrupt):
                search.pull(source, str(home))
            assert not home.exists("manifest.json")
            assert not home.list("trials") or home.list("predictions") == Folder(source).list("predictions")
    assert search.pull(source, str(home)).files == 1
    assert tables(str(home)) == tables(source)


def test_tables_alone_can_be_fetched(run, tmp_path):
    source = run("source")
    search.pull(source, tmp_path / "home", tables=True)
    assert Folder(tmp_path / "home").list().keys() == {RECEIPT, *Folder(source).list("tables")}
    shutil.rmtree(source / "tables")
    search.pull(source, tmp_path / "computed", tables=True)
    assert tables(tmp_path / "computed") == tables(tmp_path / "home")


def test_the_tables_of_a_running_study_are_of_its_trials_so_far_and_not_of_its_last_run(run, tmp_path):
    stale, source = tables(run("source")), run("source", "seeds=3")
    for name, content in stale.items():
        Folder(source).write(name, content)
    write_manifest(Folder(source), Results(source).manifest.model_copy(update={"state": "running"}))
    assert search.pull(source, tmp_path / "home", tables=True).state == "running"
    name = "tables/comparison.csv"
    assert tables(tmp_path / "home")[name] == search.table(source).to_bytes("csv")
    assert search.table(source).to_arrow()["n"][0].as_py() == 3
    assert Folder(tmp_path / "home").list().keys() == {RECEIPT, *Folder(tmp_path / "home").list("tables")}


@pytest.mark.parametrize(
    ("here", "there", "together"),
    [
        (["seeds=[0, 1]"], ["seeds=[1, 2]"], ["seeds=3"]),
        (
            ["compare.weight_decay=[0]"],
            ["compare.weight_decay=[0.2, 0.1]"],
            ["compare.weight_decay=[0, 0.2, 0.1]"],
        ),
        (["search.trials=6"], [], ["search.trials=6"]),
        ([], ["search.trials=6"], ["search.trials=6"]),
        (["tune=null", "seeds=[0]"], ["tune=null", "seeds=[1]"], ["tune=null"]),
        (
            ["search.share.weight_decay=0.1", "compare.weight_decay=[0, 0.1]"],
            ["search.share.weight_decay=0.1", "compare.weight_decay=[0.1, 0.2]"],
            ["search.share.weight_decay=0.1", "compare.weight_decay=[0, 0.1, 0.2]"],
        ),
    ],
)
def test_merging_two_parts_of_a_study_gives_the_whole(run, here, there, together):
    home, source, whole = run("home", *here), run("source", *there), run("whole", *together)
    for _ in range(2):
        assert search.pull(source, home).merged
        assert (slots(home), tables(home)) == (slots(whole), tables(whole))
    assert Results(home).manifest.state == "done"


def test_the_same_encoder_and_method_under_other_paths_are_merged(run, study):
    project = study.parents[1]
    home = run(
        "home", "seeds=[0]", f"encoder={project}/tiny", f"compare.method=[{project}/heads/mine.py:Mine]"
    )
    search.pull(run("source", "seeds=[1]"), home)
    assert slots(home) == slots(run("whole"))


def test_final_trials_of_another_winner_are_not_mixed_in(run):
    home, source = run("home", "seeds=[0]", "search.seed=1"), run("source", "seeds=[1]")
    search.pull(source, home)
    assert slots(home) == slots(source)


def test_trials_that_the_source_has_yet_to_run_keep_the_local_result(run):
    home, source = run("home"), Folder(run("source"))
    expected = slots(home)
    write_manifest(source, Results(source).manifest.model_copy(update={"state": "running", "slots": []}))
    assert search.pull(str(source), home).state == "running"
    assert slots(home) == expected


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["name=other"], "its name is 'moods'"),
        (["metric=accuracy"], "its metric"),
        (["epochs=2"], "its epochs is 3, and the pulled study's is 2"),
        (["epochs=2", "compare.weight_decay=[0.5]"], "its fixed.epochs"),
        (["data.split=[0.5, 0.25, 0.25]"], "other rows"),
        (["compare.shots=[2, 4]"], "axes"),
        (["search.trials=3", "compare.weight_decay=[0]"], "2 tuning trials"),
    ],
)
def test_another_study_is_refused_with_the_reason_and_nothing_changes(run, overrides, reason):
    home, source = run("home"), run("source", *overrides)
    before = Folder(home).list()
    with pytest.raises(StudyError, match=f"holds another study.*{reason}"):
        search.pull(source, home)
    assert Folder(home).list() == before


def test_an_edited_method_of_the_same_name_is_another_study(run, study):
    home = run("home", "seeds=[0, 1]", "tune=null")
    method = study.parents[1] / "heads/mine.py"
    method.write_text(method.read_text().replace("context.classes)", "context.classes, bias=False)"))
    with pytest.raises(StudyError, match=r"holds another study.*mine.py:Mine is another version"):
        search.pull(run("source", "seeds=[1, 2]", "tune=null"), home)


@pytest.mark.parametrize("name", ["predictions/../../escaped", "/escaped/x", "a/..\\..\\escaped"])
def test_a_name_that_leads_out_of_the_folder_is_refused(run, tmp_path, monkeypatch, name):
    source, listing = run("source"), StoredSource.list
    monkeypatch.setattr(
        StoredSource, "list", lambda self, *at: listing(self, *at) | ({} if at else {name: 1})
    )
    with pytest.raises(ClusterError, match="leads out of the folder"):
        search.pull(source, tmp_path / "home")
    assert not Folder(tmp_path / "home").list("trials")


def test_code_and_hidden_folders_in_the_source_are_not_copied(run, tmp_path):
    source = Folder(run("source"))
    planted = [".git/hooks/post-merge", ".vscode/tasks.json", "heads/mine.py", "tables/conftest.py"]
    for name in planted:
        source.write(name, b"planted")
    for tables_only in (True, False):
        assert search.pull(str(source), tmp_path / "home", tables=tables_only).files
    assert Folder(tmp_path / "home").list().keys().isdisjoint(planted)


def test_a_link_out_of_the_source_is_not_followed(run, tmp_path):
    source = run("source")
    (tmp_path / "private.json").write_text("secret")
    (source / "predictions/more.json").symlink_to(tmp_path / "private.json")
    with pytest.raises(ClusterError, match="leads out of the folder by a link"):
        search.pull(source, tmp_path / "home")
    assert not (tmp_path / "home/predictions").exists()


def test_a_folder_that_a_run_is_writing_to_is_left_alone(run):
    home, source = run("home"), run("source")
    with locked(Folder(home)), pytest.raises(StudyError, match="in use"):
        search.pull(source, home)


def test_a_source_with_no_study_makes_no_folder(tmp_path):
    with pytest.raises(StudyError, match="holds no study"):
        search.pull(tmp_path / "absent", tmp_path / "home")
    assert not (tmp_path / "home").exists()


def test_the_points_of_both_sides_are_kept(run, tmp_path):
    source, home = Folder(run("source")), Folder(tmp_path / "home")
    write_points(source, {"theirs": {"lr": 1}})
    search.pull(str(source), str(home))
    write_points(home, {"ours": {"lr": 2}})
    write_points(source, {"later": {"lr": 3}})
    search.pull(str(source), str(home))
    assert read_points(home) == read_points(source) | {"ours": {"lr": 2}}


def test_a_pull_mends_a_copy_whose_files_were_cut(run, tmp_path):
    source, home = run("source"), Folder(tmp_path / "home")
    search.pull(source, str(home))
    for name in (min(home.list("trials")), min(home.list("predictions"))):
        home.write(name, home.read(name)[:20])
    assert search.pull(source, str(home)).files == 2
    assert (slots(str(home)), tables(str(home))) == (slots(source), tables(source))
