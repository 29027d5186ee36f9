"""Formats that a library parses whole, one drawn object at a time."""
