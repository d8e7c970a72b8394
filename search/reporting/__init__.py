"""The report: one HTML file that says what a study found, and its figures."""

from search.reporting.writing import Report, figures, report

__all__ = ["Report", "figures", "report"]
