"""Comparing the cells of a study: statistics, tables and the winner."""

from search.comparison.selection import winner
from search.comparison.tables import Comparison, table, write_tables

__all__ = ["Comparison", "table", "winner", "write_tables"]
