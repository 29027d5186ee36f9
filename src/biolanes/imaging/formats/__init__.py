"""Reading and writing scans, masks and raw data."""
