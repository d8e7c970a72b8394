"""A model's new files are read as its training data was."""

from pathlib import Path

import pytest

from data_prep import DataError, DataSpec, load
from data_prep.new_files import read_labelled, read_new_texts
from data_prep.notes import Notes
from data_prep.reading import Reading
from tests.data_prep.tables import as_csv

SUBJECTS = {"bill": "my invoice is wrong", "post": "the parcel is late", "spam": "win a free prize"}
ROWS = [
    (f"{text} {n}", f"thanks for any help {n}", label) for n in range(10) for label, text in SUBJECTS.items()
]
JOINED = [f"{title} {body}" for title, body, _ in ROWS]
TITLES = [title for title, *_ in ROWS]
TICKETS = as_csv([("Title", "Body", "Queue"), *ROWS])


@pytest.fixture
def train(write):
    def train(content=TICKETS, **options):
        return load(DataSpec(file=write(content, "train.csv"), **options))[0]

    return train


def read(path, trained=Reading(), **options):  # noqa: B008
    notes = Notes()
    texts = [text for rows in read_new_texts(Path(path), trained, notes, **options) for text in rows.texts]
    return texts, " ".join(notes)


def scored(path, dataset, **options):
    notes = Notes()
    rows = read_labelled(Path(path), dataset.reading, dataset.classes, notes, **options)
    return [dataset.classes[label] for label in rows.labels], " ".join(notes)


@pytest.mark.parametrize(("text", "expected"), [(["title", "body"], JOINED), ("title", TITLES), (1, TITLES)])
def test_the_columns_of_training_are_read_wherever_they_stand(train, write, text, expected):
    trained = train(text=text, label="queue").reading
    path = write(
        as_csv([("body", "id", "TITLE"), *((body, n, title) for n, (title, body, _) in enumerate(ROWS))])
    )
    texts, notes = read(path, trained)
    assert texts == expected and "as in training" in notes


@pytest.mark.parametrize("header", [("id", "body"), ("subject", "message"), ("title", "text"), ("body",)])
def test_a_file_with_a_part_of_a_joined_text_is_refused_until_its_columns_are_named(train, write, header):
    trained = train(text=["title", "body"]).reading
    path = write(as_csv([header, *(row[: len(header)] for row in ROWS)]))
    with pytest.raises(DataError, match=r"'title', 'body' joined.*--text"):
        read(path, trained)
    texts, notes = read(path, trained, text=header[0])
    assert texts == TITLES and "was trained on 'title', 'body'" in notes


@pytest.mark.parametrize("content", ["\n".join(JOINED), as_csv([("id", "text"), *enumerate(JOINED)])])
def test_a_joined_text_may_come_in_one_column(train, write, content):
    texts, notes = read(write(content), train(text=["title", "body"]).reading)
    assert texts == JOINED and "was trained on 'title', 'body'" in notes


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TICKETS.replace(",", "~"), {"separator": "~"}),
        ("title,body,owner\nx,y,z\n" + TICKETS, {"skip": 2}),
        (as_csv(ROWS), {"header": False}),
        (TICKETS.replace("parcel", "δέμα").encode("cp737"), {"encoding": "cp737"}),
    ],
    ids=["separator", "skip", "header", "encoding"],
)
def test_a_files_options_are_used_again_only_for_a_file_that_they_suit(train, write, content, options):
    dataset = train(content, text=1, label=3, **options)
    splits = (dataset.train, dataset.validation, dataset.test)
    texts, notes = read(write(content, "same.csv"), dataset.reading)
    assert sorted(texts) == sorted(text for split in splits for text in split.texts.to_pylist())
    assert f"options of the training data: {next(iter(options))}" in notes
    other = [f"Příliš žluťoučký kůň {n}" for n in range(9)]
    plain = as_csv([("text", "id", "day"), *((text, n, 1) for n, text in enumerate(other))])
    assert read(write(plain, "other.csv"), dataset.reading)[0] == other


def test_columns_with_no_header_go_by_number_only_in_a_file_of_the_same_shape(train, write):
    trained = train(as_csv(ROWS), text=[1, 2], label=3, header=False).reading
    assert read(write(as_csv(row[:2] for row in ROWS)), trained)[0] == JOINED
    with pytest.raises(DataError, match="--text"):
        read(write(as_csv((n, *row) for n, row in enumerate(ROWS))), trained)


def test_texts_are_cut_as_in_training(train, write):
    texts, notes = read(write(TICKETS), train(text="title", label="queue", max_characters=19).reading)
    assert (
        texts == [title[:19] for title in TITLES]
        and "Texts cut to 19 characters (see `max_characters`): 20" in notes
    )


@pytest.mark.parametrize("heading", ["Customer feedback", "zpráva", "raw_msg"])
@pytest.mark.parametrize("name", ["new.csv", "new.txt"])
def test_a_heading_over_one_column_is_never_taken_for_a_text_unasked(write, heading, name):
    path = write("\n".join([heading, *JOINED]), name)
    with pytest.raises(DataError, match="--header or --no-header"):
        read(path)
    assert read(path, header=True)[0] == read(path, Reading((heading.lower(),)))[0] == JOINED
    assert read(path, header=False)[0] == [heading, *JOINED]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("\n".join(["Tell us about your last order", *JOINED]), "is read as a text and not a header"),
        ("id\n" + "\n".join(f"A-{n}" for n in range(100, 120)), "look like ids or numbers"),
        ("\n".join(map(str, range(100, 120))), "look like ids or numbers"),
        (as_csv([("id", "note"), *enumerate(JOINED)]), "from its column 'note'; that is a guess"),
        ("", "holds no rows"),
    ],
    ids=["first line", "ids", "numbers", "column", "empty"],
)
def test_each_guess_is_noted(write, content, said):
    assert said in read(write(content))[1]


def test_other_columns_are_carried_as_typed(write):
    path = write('{"ID": "007", "text": "a", "tags": ["x", "y"]}\n{"text": "b"}\n')
    (rows,) = read_new_texts(Path(path), Reading(), Notes(), ["ID", "tags"])
    assert rows.carried == {"ID": ["007", ""], "tags": ["x,y", ""]}
    with pytest.raises(DataError, match="Did you mean 'tags'"):
        list(read_new_texts(Path(path), Reading(), Notes(), ["tag"]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["post", "spam"]),
        ({"rename": {"post": "bill", "bill": "post"}}, ["bill", "spam"]),
        ({"merge": {"real": ["bill", "post"]}}, ["real", "spam"]),
        ({"drop": "spam"}, ["post"]),
        ({"tree": {"real": ["bill", "post"], "junk": ["spam"]}, "level": "coarse"}, ["real", "junk"]),
    ],
)
def test_labels_become_the_classes_that_they_became_in_training(train, write, options, expected):
    dataset = train(text="title", label="queue", **options)
    path = write("title,label,queue\nit is late,x,POST\nyou have won,y,spam\n")
    assert scored(path, dataset)[0] == expected


def test_ids_keep_their_names_without_the_file_of_names(train, write):
    names = write("bill\npost\nspam\n", "names.txt")
    dataset = train(
        as_csv([("text", "label"), *((t, n % 3) for n, t in enumerate(TITLES))]), names=str(names)
    )
    Path(names).unlink()
    assert scored(write("text,label\nyou won,2\nlate,1\nlost,post\n"), dataset)[0] == ["spam", "post", "post"]


def test_a_label_that_the_model_lacks_is_refused_until_it_is_mapped_or_dropped(train, write):
    dataset, path = train(text="title", label="queue"), write("text,label\nlate,mail\nyou won,spam\n")
    with pytest.raises(DataError, match=r"'mail', which the model cannot give.*--rename"):
        scored(path, dataset)
    assert scored(path, dataset, rename={"mail": "post"})[0] == ["post", "spam"]
    assert scored(path, dataset, drop=["mail"])[0] == ["spam"]


def test_one_split_of_a_file_or_folder_can_be_scored(train, write, tmp_path):
    dataset = train(text="title", label="queue")
    path = write("title,queue,split\nlate,post,train\nyou won,spam,test\n")
    assert "scored together" in scored(path, dataset)[1]
    assert scored(path, dataset, only="Testing")[0] == ["spam"]
    with pytest.raises(DataError, match="no split 'validation'"):
        scored(path, dataset, only="validation")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.csv").write_text(TICKETS)
    (tmp_path / "set/test.csv").write_text("title,body,queue\nlate,thanks,post\n")
    assert scored(tmp_path / "set", dataset, only="test")[0] == ["post"]


def test_one_hot_labels_are_scored_by_the_columns_of_training(train, write):
    rows = [
        (title, *(int(name == label) for name in SUBJECTS), n % 2) for n, (title, _, label) in enumerate(ROWS)
    ]
    content = as_csv([("title", *SUBJECTS, "seen"), *rows])
    assert scored(write(content), train(content, label=list(SUBJECTS)))[0] == [label for *_, label in ROWS]


def test_a_folder_is_read_with_the_options_of_training(train, write, tmp_path):
    content = (TICKETS + 'my δέμα,thanks,"post,bill"\n').encode("cp737")
    dataset = train(content, text="title", label="queue", encoding="cp737", several_labels="first")
    write(content, "set/train.csv")
    rows = read_labelled(tmp_path / "set", dataset.reading, dataset.classes, Notes())
    assert (rows.texts[-1].as_py(), dataset.classes[rows.labels[-1]]) == ("my δέμα", "post")


def test_one_row_of_each_of_many_classes_can_be_scored_also_from_a_file_of_labels(train, write):
    names = [f"intent_{n}" for n in range(30)]
    dataset = train(as_csv([("text", "label"), *((f"text {n}", names[n % 30]) for n in range(300))]))
    assert scored(write(as_csv([("text", "label"), *zip(JOINED, names, strict=True)])), dataset)[0] == names
    texts, labels = write("\n".join(JOINED), "x.txt"), write("\n".join(names), "y.txt")
    assert scored(texts, dataset, label_file=labels)[0] == names


def test_an_empty_part_of_a_joined_text_is_noted(train, write):
    path = write(as_csv([("title", "body"), *(("", body) for _, body, _ in ROWS)]))
    assert "nothing stands under 'title'" in read(path, train(text=["title", "body"]).reading)[1]


def test_a_surveys_question_over_one_column_of_a_spreadsheet_may_be_its_header(write):
    lines = ["How did we do with your last order?", *JOINED]
    with pytest.raises(DataError, match="--header or --no-header"):
        read(write("\n".join(lines)))
    assert read(write("\n".join(lines), "new.txt"))[0] == lines
    questions = [f"{text}?" for text in JOINED]
    assert read(write("\n".join(questions)))[0] == questions


@pytest.mark.parametrize(("before", "now"), [("tl", "lt"), ("tl", "it"), ("itl", "tl"), ("itl", "til")])
def test_with_no_header_labels_or_ids_in_the_place_of_the_texts_are_not_read(train, write, before, now):
    def table(order):
        rows = ({"i": n, "t": title, "l": label} for n, (title, _, label) in enumerate(ROWS))
        return as_csv(([row[column] for column in order] for row in rows), delimiter="\t")

    texts, notes = read(write(table(now)), train(table(before)).reading)
    assert texts == TITLES and "as in training" not in notes


def test_the_options_of_a_file_with_no_header_lose_no_row_and_add_none(train, write):
    content = as_csv(((title, label) for title, _, label in ROWS), delimiter="\t")
    trained = train("a\tb\n" + content, skip=1, header=False, separator="tab").reading
    assert read(write(content), trained)[0] == TITLES
    assert read(write(as_csv([("id", "message"), *enumerate(TITLES)])), trained)[0] == TITLES
    with pytest.raises(DataError, match="--header or --no-header"):
        read(write("\n".join(["Feedback", *TITLES])), trained)
    assert (
        "not a header (see --header): 'Feedback', 'Who'"
        in read(write("Feedback\tWho\n" + content), trained)[1]
    )
