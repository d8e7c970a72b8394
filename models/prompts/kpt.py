"""Many label words a class, after Hu et al., "Knowledgeable Prompt-tuning"."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from models.encoders.description import Encoder
from models.encoders.vocabulary import load_vocabulary
from models.encoders.weights import load_weights
from models.prompts.language_head import decoder_name, word_vectors

_RARE_SHARE = 0.25
"""Of all candidates, this share with the lowest prior is dropped."""
_SEARCH_WIDTH = 20
"""Tokens looked at for each neighbour wanted: many are parts of words, or nearer another class."""


@lru_cache(maxsize=32)
def candidates(
    encoder: Encoder, words: tuple[tuple[str, ...], ...], count: int
) -> tuple[tuple[str, ...], ...]:
    """A class with several words keeps them. One with a single word gains up to `count` neighbours."""
    if all(len(own) > 1 for own in words):
        return words
    vocabulary = load_vocabulary(encoder)
    table = load_weights(encoder).read(decoder_name(encoder))
    centre = table.mean(0)
    names = torch.stack([word_vectors(encoder, own)[0].mean(0) for own in words])
    cosines = functional.normalize(names - centre) @ functional.normalize(table.sub_(centre)).T
    nearest_class = cosines.argmax(0)

    def neighbours(number: int) -> list[str]:
        tokens = cosines[number].topk(min(_SEARCH_WIDTH * count, len(table))).indices
        spelled = map(vocabulary.whole_word, tokens[nearest_class[tokens] == number].tolist())
        return list(islice((word for word in spelled if word and word not in words[number]), count))

    return tuple(own if len(own) > 1 else (*own, *neighbours(number)) for number, own in enumerate(words))


def refine(log_p: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Drops the rare and the irrelevant words. A class's first word always stays.

    log_p: [unlabelled rows, words], the classes' words one after another, `counts` of each.
    Gives each word's share in each class's mean, [classes, words], and each word's log prior, [words].
    """
    sizes = torch.tensor(counts, device=log_p.device)
    firsts = sizes.cumsum(0) - sizes
    belongs = functional.one_hot(torch.repeat_interleave(sizes)).T.bool()
    log_prior = log_p.logsumexp(0) - math.log(len(log_p))
    # A word is relevant if it rises on the same texts as its class's first word, more than as the others'.
    profiles = functional.normalize(log_p.softmax(0), dim=0)
    likeness = profiles[:, firsts].T @ profiles
    relevant = (likeness * belongs).sum(0) >= likeness.mean(0)
    kept = relevant & (log_prior >= log_prior.quantile(_RARE_SHARE))
    kept[firsts] = True
    return functional.normalize((belongs & kept).float(), p=1), log_prior
