"""Frozen features, computed once for each encoder, template and text."""
