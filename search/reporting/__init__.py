"""The report: one HTML file that says what a study found, and its figures."""

from search.reporting.sections import figures
from search.reporting.writing import Report, report

__all__ = ["Report", "figures", "report"]
