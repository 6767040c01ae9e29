"""Findings in words."""

SUFFIXES = (".json", ".md", ".html")
