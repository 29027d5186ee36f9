"""HMMER's pipeline for long targets (Wheeler and Eddy 2013, Bioinformatics 29:2487), as nhmmer and nhmmscan run it.

pieces.py      cuts the targets where HMMER does, and gathers its blocks into the pieces that steps take
strands.py     lays out the two strands of a piece
windows.py     SSV seeds windows; MSV, the bias filter and Viterbi thin them out
envelopes.py   Forward and domain definition, and each envelope's score against its own composition
search.py      the steps: a group of models against a piece
ranking.py     E-values, the removal of duplicates, and thresholds
"""
