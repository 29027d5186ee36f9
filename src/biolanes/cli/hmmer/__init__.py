"""The commands that stand in for HMMER's, and what they share."""
