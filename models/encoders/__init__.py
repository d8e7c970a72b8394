"""Finding, loading and running pretrained encoders."""
