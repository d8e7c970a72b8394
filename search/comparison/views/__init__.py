"""The kinds of table. Each gives a `page` for people and `columns` for programs."""
