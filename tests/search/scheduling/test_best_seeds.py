import random

from search.scheduling.best_seeds import BestSeeds, KeptFiles
from search.store.manifest import Slot
from search.vocabulary import TrialsWithFiles


def final(name, cell=0, repeat=0, seed=0):
    return Slot(name, cell, repeat, "final", -1, seed)


def end(best, files, slot, merit):
    files.add(TrialsWithFiles(model={slot.trial_id}))
    best.add(slot, merit)
    files.note_final(slot)


def test_whatever_the_order_a_tie_goes_to_the_first_repeat_and_the_seed_listed_first():
    slots = [final(f"{repeat} {seed}", 0, repeat, seed) for repeat in (0, 1) for seed in (7, 1, 3)]
    for order in range(10):
        best, deleted = BestSeeds([7, 1, 3]), set()
        files = KeptFiles(best, TrialsWithFiles())
        for slot in random.Random(order).sample(slots, len(slots)):
            end(best, files, slot, 0.1 if slot.trial_id == "0 7" else 0.5)
            deleted |= files.take_outlived(is_done=False).model
        assert best.of(0).trial_id == "0 1" and deleted == {slot.trial_id for slot in slots} - {"0 1"}


def test_a_model_that_two_cells_share_stays_while_it_is_the_best_of_either():
    best = BestSeeds([0, 1])
    files = KeptFiles(best, TrialsWithFiles())
    for slot, merit in [(final("shared"), 0.5), (final("shared", 1), 0.5), (final("a", 0, 0, 1), 0.9)]:
        end(best, files, slot, merit)
    assert files.take_outlived(is_done=False).model == set()
    end(best, files, final("b", 1, 0, 1), 0.9)
    assert files.take_outlived(is_done=False).model == {"shared"}


def test_a_checkpoint_goes_when_its_trial_ends_and_all_go_when_the_study_does():
    files = KeptFiles(BestSeeds([0]), TrialsWithFiles(checkpoint={"a", "b"}))
    files.note_ended("a")
    assert files.take_outlived(is_done=False).checkpoint == {"a"} and files.has_checkpoint("b")
    assert files.take_outlived(is_done=True).checkpoint == {"b"}
