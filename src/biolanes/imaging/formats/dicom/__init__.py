"""DICOM: finds the series in a folder, and places its slices and masks in space."""
