"""Ray imports this first in each worker of a run's own, ahead of Tune and torch."""

from episweep._packages import claim

claim()  # PYTHONPATH may lead to the user's `models` or `search`.

from search.garbage import collect_rarely  # noqa: E402

collect_rarely()
