import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.storage import Folder
from search.store import index, schema
from search.store.index import IndexKeeper, write_index
from search.store.records import Record, counted, read_points, read_records, write_points, write_records


class Watched(Folder):
    def __init__(self, location):
        super().__init__(location)
        self.opened, self.written = [], []

    def read(self, name):
        self.opened.append(name)
        return super().read(name)

    def write(self, name, content):
        self.written.append(name)
        super().write(name, content)


def store(folder, number):
    return write_records(folder, [Record(f"t{number}", "tune", "ok", 0, 0, "{}", seconds=number)])


def seconds(folder):
    return sorted(read_records(folder, ["seconds"])["seconds"].to_pylist())


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(index, "FILES_IN_A_PART", 2)
    monkeypatch.setattr(index, "PARTS_TO_JOIN", 3)


def test_a_reader_opens_few_files_wherever_a_run_is_killed(tmp_path, small_parts):
    keeper = IndexKeeper(Folder(tmp_path))
    for number in range(41):
        keeper.update([store(Folder(tmp_path), number)])
        reader = Watched(tmp_path)
        assert seconds(reader) == list(range(number + 1))
        assert sum(name.startswith("trials/") for name in reader.opened) == (number + 1) % 2
        assert len(reader.opened) <= 1 + 1 + 2 * 3
    index.write_index(Folder(tmp_path))
    reader = Watched(tmp_path)
    assert seconds(reader) == list(range(41))
    assert reader.opened == [schema.INDEX]


def test_a_record_that_two_parts_hold_is_read_once(tmp_path, small_parts):
    folder = Folder(tmp_path)
    names = [store(folder, number) for number in range(3)]
    write_index(folder)
    IndexKeeper(folder).update(names[1:])
    assert seconds(folder) == [0, 1, 2]


def test_an_index_without_the_files_sizes_counts_as_absent(tmp_path):
    store(Folder(tmp_path), 7)
    write_index(Folder(tmp_path))
    old = pq.read_table(tmp_path / schema.INDEX).drop_columns(["file_size", "seconds"])
    pq.write_table(old, tmp_path / schema.INDEX)
    assert seconds(Folder(tmp_path)) == [7]


def test_an_index_that_is_up_to_date_is_not_written_again(tmp_path):
    store(Folder(tmp_path), 0)
    write_index(Folder(tmp_path))
    write_index(folder := Watched(tmp_path))
    assert folder.written == []


@pytest.mark.parametrize(
    "column", [name for name in schema.RECORD.names if name not in ("trial_id", "status")]
)
def test_a_column_that_a_file_lacks_is_null(tmp_path, column):
    folder = Folder(tmp_path)
    path = tmp_path / store(folder, 0)
    pq.write_table(pq.read_table(path).drop_columns(column), path)
    for _ in ("from the file", "from the index"):
        assert counted(read_records(folder))[column].to_pylist() == [None]
        assert read_records(folder, [column])[column].to_pylist() == [None]
        write_index(folder)


def test_a_reader_ignores_strays_and_names_damage_once(tmp_path, capsys):
    folder = Folder(tmp_path)
    cut = [store(folder, number) for number in range(2)][1]
    write_index(folder)
    folder.write(cut, folder.read(cut)[:-9])
    folder.write("trials/._x.parquet", b"\0\5\26\7")
    pq.write_table(pa.table({"mine": [1]}), tmp_path / "trials/mine.parquet")
    assert seconds(folder) == seconds(folder) == [0]
    [warning] = capsys.readouterr().err.splitlines()
    assert f"{cut} is damaged" in warning


def test_points_are_added_to_those_that_are_stored(tmp_path):
    folder = Folder(tmp_path)
    assert read_points(folder) == {}
    write_points(folder, {"a": {"lr": 0.1 + 0.2}, "b": {"without": ["orth"]}})
    write_points(folder, {"b": {"without": []}, "c": {"depth": 2}})
    assert read_points(folder) == {"a": {"lr": 0.1 + 0.2}, "b": {"without": []}, "c": {"depth": 2}}
