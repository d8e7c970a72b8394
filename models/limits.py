"""What bounds a trial's memory. Imports without torch, since the estimates of memory read these too."""

GPU_TOKENS = 16_384
"""In one pass without gradients, which holds a single layer's activations."""
LLM_TOKENS = 8192
"""Of the prompts and answers in one pass of a language model, unless a single prompt has more."""
TREE_TOKENS = 512
"""Of the answers in one such pass. Each of them gets logits for the whole vocabulary."""
ROWS_SCORED = 1024
"""By a head at once."""
PAIRS_KEPT = 2**21
"""The most pairs of a row and an index whose log-probabilities wait for the joint NLL, for each trial."""
LOWER_STATES = 5 * 2**28
"""The bytes of the frozen layers' states that `train: top` keeps for each trial of a stack: about 430,000
tokens of a base-size encoder."""
PADDING_STEP = 16
"""Padded texts have a width that is a multiple of this."""
