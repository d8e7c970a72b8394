"""Well-known data sets by name: where each lives, and the rules that make it the published set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

__all__ = ["DEMO_FILE", "PRESETS"]

DEMO_FILE = Path(__file__).with_name("demo.csv")


@dataclass(frozen=True)
class Preset:
    hub: str | None = None
    config: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    """DataSpec's options, for those that the study does not set."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The hub's names for the text and label columns, used where a copy has them."""
    trees: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """Label trees that `tree` can name. The first is the default."""
    settings: Mapping[str, object] = field(default_factory=dict)


def _groups(**groups: str) -> dict[str, tuple[str, ...]]:
    return {name: tuple(members.split()) for name, members in groups.items()}


# Both groupings are those published with GoEmotions (Demszky et al., 2020).
_SENTIMENT = _groups(
    positive="admiration amusement approval caring desire excitement gratitude joy love optimism "
    "pride relief",
    negative="anger annoyance disappointment disapproval disgust embarrassment fear grief nervousness "
    "remorse sadness",
    ambiguous="confusion curiosity realization surprise",
)
_EKMAN = _groups(
    anger="anger annoyance disapproval",
    disgust="disgust",
    fear="fear nervousness",
    joy=" ".join(_SENTIMENT["positive"]),
    sadness="disappointment embarrassment grief remorse sadness",
    surprise=" ".join(_SENTIMENT["ambiguous"]),
)
_GOEMOTIONS_IDS = (*sorted(name for names in _SENTIMENT.values() for name in names), "neutral")

WOS_AREAS = {
    "ECE": ("Electricity", "Digital control", "Operational amplifier"),
    "Psychology": ("Social cognition", "Child abuse", "Depression", "Attention"),
    "biochemistry": ("Molecular biology", "Immunology", "Polymerase chain reaction", "Northern blotting"),
}
"""The classes of WOS-5736, in the order of their ids."""
_WOS_WORDS = {name: (name.lower(),) for name in chain(["Psychology"], *WOS_AREAS.values())}

PRESETS = {
    "demo": Preset(
        trees={"desk": _groups(money="payment refund", product="damage size", service="delivery account")},
        settings={"template": "{text} This message is about the {mask}."},
    ),
    "emotion": Preset(
        hub="dair-ai/emotion",
        config="split",
        options={"names": ("sadness", "joy", "love", "anger", "fear", "surprise")},
        trees={"sentiment": _groups(positive="joy love", negative="sadness anger fear", surprise="surprise")},
        settings={"template": "{text} It's {mask}."},
    ),
    "goemotions": Preset(
        hub="google-research-datasets/go_emotions",
        config="simplified",
        options={"names": _GOEMOTIONS_IDS, "drop": ("neutral",)},
        trees={"sentiment": _SENTIMENT, "ekman": _EKMAN},
        settings={"template": "{text} The emotional aspect of this text is {mask}."},
    ),
    "wos": Preset(
        hub="river-martin/web-of-science-with-label-texts",
        options={"words": {"ECE": ("electrical engineering",)} | _WOS_WORDS},
        trees={"domains": WOS_AREAS},
        settings={"template": "{text} The domain of the text is {mask}."},
    ),
    "csfd": Preset(
        hub="fewshot-goes-multilingual/sk_csfd-movie-reviews",
        options={"merge": _groups(negative="0 1", neutral="2 3", positive="4 5")},
        columns={"text": "comment", "label": "rating_int"},
    ),
}
