"""The compiled steps of the comparison of segmentations."""
