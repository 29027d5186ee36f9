"""Relative weights for the rows of an alignment, so that many near copies don't outweigh the other sequences."""

import math

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.builder.kernels import counting
from biolanes.protein.builder.kernels.counting import Extent

Codes = NDArray[np.uint8]
Doubles = NDArray[np.float64]

_MOST_LEAVES = 10_000  # a tree takes the square of this in memory


def _scaled(weights: Doubles) -> Doubles:
    """Scale the weights to a mean of 1."""
    total = math.fsum(weights.tolist())
    return weights / total * len(weights) if total else np.ones(len(weights))


def by_position(
    codes: Codes, alphabet: Alphabet, extents: NDArray[Extent], chosen: NDArray[np.bool_] | None
) -> Doubles:
    """Position-based weights (--wpb; Henikoff and Henikoff 1994, J Mol Biol 243:574).

    Each column is shared equally among its kinds of residue. Unless the columns are `chosen`, those with under half
    gaps are used. The gaps outside a row that spans under half of the alignment are not counted.
    """
    width = codes.shape[1]
    is_whole = extents["end"] - extents["first"] >= width / 2
    spans = extents.copy()
    spans["first"][is_whole] = 0
    spans["end"][is_whole] = width
    counts = np.zeros((width, len(alphabet.symbols)), np.int64)
    counting.tally(1, codes, spans, counts)
    if chosen is None or not chosen.any():
        chosen = 2 * counts[:, alphabet.gap] < counts[:, :-2].sum(axis=1)
    columns = np.flatnonzero(chosen) if chosen.any() else np.arange(width)
    counts = counts[columns]
    counts[:, alphabet.size :] = 0
    claims = counts * np.count_nonzero(counts, axis=1)[:, None]
    weights = np.empty(len(codes))
    counting.mean_shares(len(codes), codes, columns, (claims > 0) / np.maximum(claims, 1), weights)
    return _scaled(weights)


class _Identities:
    """Pairwise identities: the number of identical residues of two rows, over the length of the shorter."""

    def __init__(self, codes: Codes, alphabet: Alphabet) -> None:
        spare = -codes.shape[1] % counting.count_shared.lanes()
        self._codes = codes = np.pad(codes, ((0, 0), (0, spare)), constant_values=alphabet.gap)
        filled = (codes != alphabet.gap) & (codes < len(alphabet.symbols) - 2)
        self._residues = np.where(filled, codes, 255)
        self._lengths = filled.sum(axis=1)

    def of(self, row: int, others: NDArray[np.intp]) -> Doubles:
        same = np.empty(len(others), np.int64)
        counting.count_shared(len(others), self._codes, self._residues[row], others, same)
        return same / np.maximum(np.minimum(self._lengths[others], self._lengths[row]), 1)


def clusters(codes: Codes, alphabet: Alphabet, identity: float) -> NDArray[np.intp]:
    """Single-linkage clustering at this pairwise identity. Returns, for each row, the first row of its cluster."""
    identities = _Identities(codes, alphabet)
    first = np.arange(len(codes))
    free = np.arange(len(codes))
    while len(free):
        members = [int(free[0])]
        free = free[1:]
        for member in members:
            linked = identities.of(member, free) >= identity
            members += free[linked].tolist()
            free = free[~linked]
        first[members] = members[0]
    return first


def by_cluster(codes: Codes, alphabet: Alphabet, identity: float) -> Doubles:
    """BLOSUM weights (--wblosum; Henikoff and Henikoff 1992, PNAS 89:10915): each cluster has the same total weight."""
    cluster = clusters(codes, alphabet, identity)
    return _scaled(1 / np.bincount(cluster)[cluster])


def _tree(distances: Doubles) -> tuple[list[tuple[int, int]], list[float], list[int]]:
    """UPGMA: each inner node's children, and every node's height and number of leaves. The leaves are numbered first.

    Equal distances are common, and HMMER joins the first pair in its matrix. So the rows move here as they do there.
    """
    leaves = len(distances)
    nearest = distances.min(axis=1)
    nodes = list(range(leaves))
    children = []
    heights = [0.0] * leaves
    sizes = [1] * leaves
    for count in range(leaves, 1, -1):
        active = distances[:count, :count]
        nearest = nearest[:count]
        first = int(nearest.argmin())
        second = int(active[first].argmin())
        left = nodes[first]
        right = nodes[second]
        children.append((left, right))
        heights.append(active[first, second] / 2)
        sizes.append(sizes[left] + sizes[right])
        for a, b in (second, count - 1), (first, count - 2):
            for lines in active, active.T:
                lines[a], lines[b] = lines[b], lines[a].copy()
            nodes[a], nodes[b] = nodes[b], nodes[a]
            nearest[a], nearest[b] = nearest[b], nearest[a]
        parents = np.minimum(active[-2], active[-1])
        active[-2] = active[:, -2] = joined = (sizes[left] * active[-2] + sizes[right] * active[-1]) / sizes[-1]
        stale = ((nearest == parents) & (joined > nearest))[:-1].nonzero()[0]
        np.minimum(nearest, joined, out=nearest)
        nearest[stale] = active[stale, :-1].min(axis=1)
        nodes[count - 2] = len(sizes) - 1
    return children, heights, sizes


def by_tree(codes: Codes, alphabet: Alphabet) -> Doubles:
    """Tree weights (--wgsc; Gerstein et al. 1994, J Mol Biol 236:1067): the leaves below a branch share its length."""
    if (leaves := len(codes)) > _MOST_LEAVES:
        raise InputError(f"it has {leaves:,} sequences, and tree weights have a limit of {_MOST_LEAVES:,}")
    identities = _Identities(codes, alphabet)
    distances = np.full((leaves, leaves), np.inf)
    for row in range(1, leaves):
        distances[row, :row] = distances[:row, row] = 1 - identities.of(row, np.arange(row))
    children, heights, sizes = _tree(distances)
    branch, below, weights = np.zeros((3, len(sizes)))
    for node, pair in enumerate(children, leaves):
        for child in pair:
            branch[child] = max(heights[node] - heights[child], 0)
            below[node] += branch[child] + below[child]
    for node, pair in reversed(list(enumerate(children, leaves))):
        for child in pair:
            share = (branch[child] + below[child]) / below[node] if below[node] else sizes[child] / sizes[node]
            weights[child] = weights[node] * share + branch[child]
    return _scaled(weights[:leaves])
