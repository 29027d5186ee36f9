"""The kernels that count an alignment's residues and estimate a model from them."""
