"""The kinds of table. Each has a page for people, and columns for programs."""
