"""The report's figures. Each file's functions yield the charts that a study has the data for."""
