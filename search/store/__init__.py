"""The output folder, which is the only state of a study."""
