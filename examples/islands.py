"""Find GC-rich islands in made-up DNA: train a two-state model from a rough guess, and decode with it."""

import numpy as np

from biolanes import markov

random = np.random.default_rng(0)
truth = np.cumsum(random.random((200, 2000)) < 0.004, axis=1) % 2  # 1 inside an island
is_strong = random.random(truth.shape) < np.where(truth, 0.7, 0.35)
dna = 2 * is_strong + random.integers(2, size=truth.shape)  # A, T, C, G

guess = [0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], [[0.3, 0.3, 0.2, 0.2], [0.2, 0.2, 0.3, 0.3]]
fit = markov.baum_welch(*guess, dna, tolerance=1)
paths, _ = markov.viterbi(fit.start, fit.transitions, fit.emissions, dna)

agreement = (paths == truth).mean()
print(f"After {len(fit.history)} iterations, islands are {fit.emissions[1, 2:].sum():.0%} G or C", end=" ")
print(f"and {1 / fit.transitions[1, 0]:.0f} bases long. {agreement:.1%} of the bases are labelled correctly.")
