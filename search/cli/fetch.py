"""`episweep fetch`."""

from search.cli.options import Overrides, StudyArgument
from search.terminal import show, tell


def command(study: StudyArgument, overrides: Overrides = None) -> None:
    """Download a study's encoders and data, for machines with no internet."""
    from huggingface_hub.constants import HF_HOME

    from search.running.plan import fetch

    fetched = fetch(study, overrides=overrides or ())
    for name, folder in fetched.encoders.items():
        show(f"encoder {name}: {folder}")
    if not fetched.datasets:
        tell("The study's method is a function. Whatever that downloads itself was not fetched.")
        return
    show(f"data: {', '.join(fetched.datasets)}")
    tell(f"The study now runs with no network wherever HF_HOME is {HF_HOME}, or a copy of it.")
