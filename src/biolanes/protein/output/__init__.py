"""What a search reports, as HMMER's text and tables and as columns for Python."""
