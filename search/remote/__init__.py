"""Studies on a cluster: sending them, watching them, and bringing their results home."""
