"""Ray imports this in each worker of a run's own, ahead of Tune and torch."""

from search.garbage import collect_rarely

collect_rarely()
