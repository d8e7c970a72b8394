"""Templates, learned prompts and verbalizers."""
