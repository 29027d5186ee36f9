"""Assessing the patients of a table."""
