"""First steps with one's own data: see what is read, and get a study for it."""
