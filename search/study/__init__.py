"""Study files: read, edited by `--set`, and checked into typed objects."""

from search.study.document import shipped_studies
from search.study.loading import DataEntry, Study, Variant, load_study
from search.study.spec import Dimension

__all__ = ["DataEntry", "Dimension", "Study", "Variant", "load_study", "shipped_studies"]
