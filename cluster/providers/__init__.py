"""Ray's cloud providers, with ssh limited to stated ranges and workers that may use the bucket."""
