import hashlib
import json

import pytest

from cluster.errors import StorageError
from cluster.publishing import SET_ASIDE, publish
from cluster.storage import Folder


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    if request.param == "local":
        return Folder(tmp_path)
    aws = request.getfixturevalue("aws")
    return Folder(aws.uri(f"{aws.new_bucket()}/out"))


def notes_of(folder, files, owner=("study",)):
    notes = []
    publish(folder, "kind", files, notes.append, owner)
    return notes


def held(folder):
    """The files in their places, and those that are set aside."""
    files = {name: folder.read(name) for name in folder.list() if not name.startswith(".")}
    aside = {name.split("/", 2)[2]: files.pop(name) for name in folder.list(SET_ASIDE)}
    return files, aside


def test_only_what_it_wrote_and_nobody_changed_is_replaced_or_removed(folder):
    assert not notes_of(folder, dict.fromkeys(["same", "edited", "gone", "edited and gone"], b"old"))
    for name in ("edited", "edited and gone", "foreign", "cleared", "other"):
        folder.write(name, b"mine")
    [note] = notes_of(folder, dict.fromkeys(["same", "edited", "foreign"], b"new") | {"cleared": None})
    assert "moved edited, foreign, cleared to" in note
    assert held(folder) == (
        dict.fromkeys(["same", "edited", "foreign"], b"new") | {"edited and gone": b"mine", "other": b"mine"},
        dict.fromkeys(["edited", "foreign", "cleared"], b"mine"),
    )


def test_another_owners_files_are_set_aside(folder):
    notes_of(folder, {"a": b"theirs", "b": b"theirs"}, ["other"])
    notes_of(folder, {"a": b"ours"})
    assert held(folder) == ({"a": b"ours"}, {"a": b"theirs", "b": b"theirs"})


@pytest.mark.parametrize("writes", range(4))
def test_after_an_interruption_old_and_new_files_are_both_known(tmp_path, monkeypatch, writes):
    folder, left = Folder(tmp_path), iter(range(writes))
    notes_of(folder, dict.fromkeys("abc", b"1"))

    def write(name, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        Folder.write(folder, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "write", write)
        notes_of(folder, dict.fromkeys("ab", b"2"))
    assert not notes_of(folder, {"a": b"3"})
    assert held(folder) == ({"a": b"3"}, {})


def test_a_link_or_a_folder_in_the_way_is_moved_as_it_is(tmp_path):
    out, paper = tmp_path / "out", tmp_path / "paper.tex"
    (out / "folder").mkdir(parents=True)
    (out / "folder/notes").write_text("mine")
    paper.write_text("mine")
    (out / "link").symlink_to(paper)
    notes_of(Folder(out), {"link": b"ours", "folder": b"ours"})
    [aside] = (out / SET_ASIDE).iterdir()
    assert (aside / "link").readlink() == paper
    assert paper.read_text() == (aside / "folder/notes").read_text() == "mine"


def test_foreign_results_neither_reach_nor_send_a_file_through_their_links(tmp_path):
    out, home = tmp_path / "out", tmp_path / "home"
    Folder(home).write("file", b"mine")
    receipt = {"owner": ["study"], "hashes": {"link/file": [hashlib.sha256(b"mine").hexdigest()]}}
    Folder(out).write(".episweep-kind.json", json.dumps(receipt).encode())
    for name in ("link", SET_ASIDE):
        (out / name).symlink_to(home)
    notes_of(Folder(out), {})
    (out / "a").write_text("theirs")
    with pytest.raises(StorageError, match="by a link"):
        notes_of(Folder(out), {"a": b"ours"})
    assert Folder(home).list() == {"file": 4}
