"""What the schedule and the tables must agree on: each cell's baseline, and when a comparison is decided."""
