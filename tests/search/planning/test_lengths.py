"""`max_length: auto`, and what is said of the texts that are still cut."""

import csv

import pytest

import models
import search
from search.planning import lengths
from tests import tiny

SPLITS = {split: f"{split}.csv" for split in ("train", "validation", "test")}


@pytest.fixture(scope="module")
def long_encoder(tmp_path_factory):
    return str(tiny.build_encoder(tmp_path_factory.mktemp("long"), max_length=600))


def rows_of(toy, split):
    return list(csv.DictReader((toy.folder / f"{split}.csv").read_text().splitlines()))


def lengthen(toy, tokens, count=None, splits=SPLITS):
    """Filler goes in front of the first rows of each split. Every toy word is one token."""
    for split in splits:
        rows = rows_of(toy, split)
        for row in rows[:count]:
            row["text"] = "so " * (tokens - len(row["text"].split())) + row["text"]
        with (toy.folder / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *((row["text"], row["label"]) for row in rows)])


def chosen(study):
    [cell] = search.plan(study).cells
    return cell.settings["max_length"]


def cut(study):
    return [note for note in search.plan(study).warnings if "cut" in note]


def count_over(toy, room):
    return sum(len(row["text"].split()) > room for split in SPLITS for row in rows_of(toy, split))


@pytest.mark.parametrize(
    ("tokens", "settings", "expected"),
    [
        (0, {}, 128),
        (126, {}, 128),
        (127, {}, 256),
        (126, {"prefix": "so "}, 256),
        (120, {"method": "prompt", "template": "{text} {mask}"}, 128),
        (120, {"method": "prompt", "template": "{text} {mask}", "prompt": "soft"}, 256),
        (0, {"pooling": "mask", "template": ["{text} {mask}", "so " * 130 + "{text} {mask}"]}, 256),
        (300, {}, 512),
        (700, {}, 600),
        (300, {"max_length": 48}, 48),
    ],
)
def test_auto_holds_the_texts_in_their_template_within_the_encoders_limit(
    toy, long_encoder, tokens, settings, expected
):
    lengthen(toy, tokens)
    study = toy.study({"encoder": long_encoder, **settings})
    assert chosen(study) == expected
    assert bool(cut(study)) == (tokens > expected)


def test_both_texts_of_a_pair_count(toy, long_encoder):
    lengthen(toy, 70)
    rows = [(row["text"], row["text"], row["label"]) for row in rows_of(toy, "train")]
    with (toy.folder / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("a", "b", "label"), *rows])
    assert chosen(toy.study({"encoder": long_encoder}, data={"file": "pairs.csv", "pair": ["a", "b"]})) == 256


def test_a_stray_long_text_is_cut_and_named_even_in_a_sample(toy, long_encoder, monkeypatch):
    lengthen(toy, 500, count=1, splits=["test"])
    study = toy.study({"encoder": long_encoder})
    assert chosen(study) == 128
    assert cut(study) == ["1 of 200 texts (under 1%) is cut at the end to fit max_length: 128."]
    monkeypatch.setattr(lengths, "_BYTES_TOKENISED", 1000)
    assert cut(study) == ["About 1 of 200 texts (under 1%) is cut at the end to fit max_length: 128."]


def test_a_further_test_set_leaves_the_length_alone_but_its_cut_texts_are_named(toy, long_encoder):
    (toy.folder / "far.csv").write_text(f"text,label\n{'so ' * 200}happy,joy\n{'so ' * 200}dread,fear\n")
    study = toy.study({"encoder": long_encoder}, data={**SPLITS, "tests": {"far": "far.csv"}})
    assert cut(study) == ["2 of 2 texts of far (100%) are cut at the end to fit max_length: 128."]


def test_short_texts_keep_the_trials_that_ran_with_128(toy):
    toy.run(toy.study({"max_length": 128}))
    assert toy.run(toy.study()).trained == 0


def test_what_follows_a_long_opening_is_learnt_in_every_fold(toy, long_encoder):
    lengthen(toy, 140)
    fixed = {"encoder": long_encoder, "method": "probe", "pooling": "mean", "shots": "all"}
    keys = {"data": {"file": "train.csv", "folds": 2}, "compare": {"max_length": ["auto", 128]}, "seeds": 1}
    auto, short = toy.run(toy.study(fixed, **keys)).table.to_arrow()["mean"].to_pylist()
    assert auto > short + 0.2
    assert [trial["max_length"] for trial in toy.trials()].count(256) == 2


@pytest.mark.parametrize(
    ("settings", "room"),
    [({}, 5), ({"train": "lora", "prefix": "so "}, 4), ({"pooling": "mask", "template": "{text} {mask}"}, 4)],
)
def test_it_counts_the_texts_that_are_cut(toy, settings, room):
    count = count_over(toy, room)
    assert cut(toy.study({"max_length": 7, **settings})) == [
        f"{count} of 200 texts ({count / 200:.0%}) are cut at the end to fit max_length: 7."
    ]


def test_of_tuned_lengths_the_shortest_is_named(toy):
    [note] = cut(toy.study(tune={"max_length": [64, 7]}))
    assert note.startswith(f"Up to {count_over(toy, 5)} of 200") and note.endswith("max_length: 7.")


def test_of_many_texts_a_sample_gives_an_estimate(toy, monkeypatch):
    monkeypatch.setattr(lengths, "_BYTES_TOKENISED", 2000)
    lengthen(toy, 20, count=25)
    [note] = cut(toy.study({"max_length": 16}))
    assert int(note.removeprefix("About ").split()[0]) == pytest.approx(75, abs=5)


@pytest.mark.parametrize(("settings", "reads"), [({}, 512), ({"max_length": 128}, 128)])
def test_an_exported_model_has_room_for_longer_texts_and_says_what_it_cuts(
    toy, long_encoder, settings, reads
):
    toy.run(toy.study({"encoder": long_encoder, "pooling": "mean", **settings}, seeds=1))
    model = search.export(toy.out, toy.folder / "model").folder
    assert f"It reads up to {reads} tokens" in (model / "README.md").read_text()
    texts = ["so " * (tokens - 3) + word for tokens in (reads, reads + 1) for word in ("happy", "dread")]
    notes = []
    p = search.predict(model, texts, on_note=notes.append).read_all()["p_joy"].to_pylist()
    assert p[0] != pytest.approx(p[1], abs=1e-6) and p[2] == pytest.approx(p[3], abs=1e-6)
    said = f"Texts cut at the end to fit the model's max_length of {reads}: 2"
    assert notes == [f"{said} (first at row 3)."]
    (toy.folder / "new.csv").write_text("text,label\n" + "".join(f"{text},joy\n" for text in texts))
    assert f"{said}." in search.evaluate(model, toy.folder / "new.csv").notes


def test_a_word_other_than_auto_is_refused():
    with pytest.raises(models.ModelError, match="must be auto or a whole number"):
        models.check_setting("max_length", "long")
