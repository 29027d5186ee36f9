"""Files of profile HMMs: text, binary and indexes."""
