"""A pair of texts travels as one, with a character between them that neither can hold."""

JOINER = "\x1f"


def joined(text: str, other: str) -> str:
    return JOINER.join(side.replace(JOINER, " ") for side in (text, other))


def readable(text: str) -> str:
    return text.replace(JOINER, " | ")
