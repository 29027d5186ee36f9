"""Matching objects, and the scores of agreement that follow from the matches."""
