"""Outlines and masks, and the areas and distances between them."""
