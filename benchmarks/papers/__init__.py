"""Runs the studies behind docs/results.md, keeps their aggregated results, and rebuilds the page's tables."""
