"""Keeps the best of the domains that claim one region of a sequence."""

from collections import defaultdict

import numpy as np

from biolanes.protein.pipeline.tophits import Ranking, narrowed


def best_per_region(rankings: list[Ranking]) -> list[Ranking]:
    """Take the reported domains from the lowest P-value up, and drop those that clash with one already taken.

    Two clash if their alignments share more than half of the shorter one: neighbours often share a few residues. Ties
    go by score and then by the model's name, so that a search and a scan keep the same domains.
    """
    claims = []
    for number, ranking in enumerate(rankings):
        if len(ranking.domains):
            (models, _) = ranking.model_and_sequence_labels()
            places = ranking.sequence_places()
            rows = zip(*ranking.domains.lists("hit log_p score ali_from ali_to"), strict=True)
            for row, (hit, log_p, score, first, last) in enumerate(rows):
                claims.append((log_p, -score, models[hit].name, first, last, places[hit], number, row))
    kept = [np.zeros(len(ranking.domains), np.bool_) for ranking in rankings]
    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for _, _, _, first, last, sequence, number, row in sorted(claims):
        if not any(_clash(first, last, *other) for other in taken[sequence]):
            taken[sequence].append((first, last))
            kept[number][row] = True
    return [ranking if rows.all() else narrowed(ranking, rows) for ranking, rows in zip(rankings, kept, strict=True)]


def _clash(first: int, last: int, other_first: int, other_last: int) -> bool:
    shared = min(last, other_last) - max(first, other_first) + 1
    return 2 * shared > min(last - first, other_last - other_first) + 1
