"""Files of multiple sequence alignments."""
