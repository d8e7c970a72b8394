"""The documented names, flags and study keys of the release still exist."""

import pytest

from tests.release import pins


@pytest.mark.parametrize(
    ("file", "read"),
    [("names.json", pins.python_names), ("flags.json", pins.flags), ("keys.json", pins.study_keys)],
)
def test_released_names_flags_and_study_keys_remain(file, read):
    today = read()
    lost = {place: set(names) - set(today.get(place, ())) for place, names in pins.read(file).items()}
    assert lost.keys() <= today.keys()
    assert not {place: names for place, names in lost.items() if names}
