"""The commands of the imaging pipeline."""
