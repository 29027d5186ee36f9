"""Readers and writers of the files that HMMER reads and writes."""
