"""Many comparisons: the images of a study, and several predictions of one reference."""
