"""Makes profile HMMs from alignments and from single sequences, as HMMER 3.4 makes them."""
