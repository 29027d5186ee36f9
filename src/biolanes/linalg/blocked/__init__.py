"""One matrix at a time, with each of its rows across the vector lanes."""
