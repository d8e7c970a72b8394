"""Hashes of content, from which ids and random seeds are made."""

import hashlib
import json


def canonical(value: object) -> str:
    """JSON text that is equal exactly when the values are."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(*parts: object) -> str:
    """96 bits in hex."""
    return hashlib.blake2b(canonical(parts).encode(), digest_size=12).hexdigest()


def stream(*parts: object) -> int:
    """A 63-bit seed. Different parts give unrelated streams."""
    return int(digest(*parts), 16) >> 33
