"""HMMER's pipeline for long targets (Wheeler and Eddy 2013, Bioinformatics 29:2487), as nhmmer and nhmmscan run it.

targets.py     reads the targets in fragments, here or in the workers
pieces.py      cuts them where HMMER does, and gathers its blocks into the pieces that steps take
strands.py     lays out the two strands of a piece
profile.py     the models' thresholds, their words, and the room around a seed
windows.py     SSV seeds windows; MSV, the bias filter and Viterbi thin them out
bounds.py      a quick bound on Viterbi, which rules most windows out
envelopes.py   Forward and domain definition, and each envelope's score against its own composition
hits.py        one step: a group of models against a piece
search.py      plans and runs the steps
ranking.py     E-values, the removal of duplicates, and thresholds
"""
