"""Dropout masks that depend on a trial's own stream and texts, and not on the trials beside it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from models.encoders.batch import Batch
from models.streams import Stream


class Site(NamedTuple):
    """A place in an encoder where dropout acts."""

    pairs: bool
    """It acts on attention between pairs of tokens; otherwise on the tokens' states."""
    columns: int
    """The number of heads, or the size of a state."""
    rate: float


class Masks:
    """All the masks of one pass, holding 0 or 1 / (1 - rate).

    A trial draws once for each kind of site, for its own tokens or pairs alone. The draws are then moved to
    where those lie in the batch.
    """

    def __init__(self, sites: Counter[Site], streams: Sequence[Stream], batch: Batch, dtype: torch.dtype):
        device = batch.ids.device
        shares = {pairs: [sum(n ** (1 + pairs) for n in own) for own in batch.lengths] for pairs in (0, 1)}
        draws = {
            site: torch.empty(sum(shares[site.pairs]), count, site.columns, dtype=dtype, device=device)
            for site, count in sites.items()
        }
        parts = {site: drawn.split(shares[site.pairs]) for site, drawn in draws.items()}
        for trial, stream in enumerate(streams):
            stream.seed(device)
            for site, own in parts.items():
                own[trial].bernoulli_(1 - site.rate)

        # Tokens of different texts do not attend to each other, so their pair may have any number.
        pairs = batch.in_rows(batch.first_pairs)[:, :, None] + batch.in_rows(batch.positions)[:, None]
        pairs.clamp_(max=sum(shares[True]) - 1)
        self._waiting: dict[Site | None, Iterator[Tensor]] = {}
        for site, drawn in draws.items():
            drawn.mul_(1 / (1 - site.rate) if site.rate < 1 else 0)
            if site.pairs:
                masks = drawn[pairs].permute(3, 0, 4, 1, 2).contiguous()
            else:
                numbers = torch.arange(sites[site], device=device)[:, None, None]
                masks = drawn.flatten(0, 1)[numbers.add(batch.tokens, alpha=sites[site])]
            self._waiting[site] = iter(masks)

    def take(self, site: Site | None) -> Tensor | None:
        """The next mask: [rows, heads, width, width] or [trials, places, size]. None if none was drawn."""
        return next(self._waiting.get(site, iter(())), None)
