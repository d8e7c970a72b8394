"""Programs that jobs run on the head."""
