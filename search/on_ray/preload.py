"""Ray imports this in each process of a run's own, before it is known what that will do."""

import gc
import os
from importlib import import_module

from search.garbage import collect_rarely

collect_rarely()
if os.environ.get("EPISWEEP_IMPORTS_AHEAD"):  # Set by `local_ray`, which is too slow to import for its name.
    gc.disable()
    import_module("search.on_ray.trainable")
    import_module("search.workers.worker")
    gc.freeze()  # Modules never become garbage.
    gc.enable()
