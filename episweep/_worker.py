"""Ray imports this first in each worker of a run's own. PYTHONPATH may lead to the user's `models`."""

from episweep._packages import claim

claim()
