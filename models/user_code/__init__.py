"""A user's methods and metrics, as source text that runs on any worker. Imports without torch."""
