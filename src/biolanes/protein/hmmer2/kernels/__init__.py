"""HMMER 2's dynamic programming, in integer scores."""
