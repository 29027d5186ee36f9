"""The recurrences of the search, cell by cell, from a model's probabilities."""

import numpy as np

from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM


def match_scores(model):
    """(symbols, nodes), in nats."""
    alphabet = model.alphabet
    background = np.array(model.alphabet.background, np.float32).astype(float)
    residues = np.log(model.match[1:] / background).T
    never = np.full(model.nodes, -np.inf)
    members = [[alphabet.symbols.index(letter) for letter in letters] for letters in alphabet.ambiguities]
    return np.array([*residues, never, *(np.average(residues[m], 0, background[m]) for m in members), never, never])


def entries(model):
    t = model.transitions.astype(float)
    used = [t[0, MM] + t[0, MI]]
    for k in range(1, model.nodes):
        used.append(used[-1] * (t[k, MM] + t[k, MI]) + (1 - used[-1]) * t[k, DM])
    return np.array(used) / np.dot(used, np.arange(model.nodes, 0, -1))


def _units(nats, per_bit):
    scaled = np.float32(per_bit / np.log(2)) * np.float32(nats)
    return np.maximum(np.copysign(np.floor(np.abs(scaled.astype(float)) + 0.5), scaled), -32768)


def msv(model, sequence):
    scores = _units(match_scores(model), 3)
    nodes = model.nodes
    flank = _units(np.log(3 / (len(sequence) + 3)), 3)
    entry = _units(np.log(2 / (nodes * (nodes + 1))), 3)
    row = np.zeros(nodes)
    best = 190 + flank + entry
    for x in sequence:
        row = np.maximum(np.append(0, row[:-1]), max(190, best - 3) + flank + entry) + scores[x]
        best = max(best, row.max())
    return np.inf if best >= 255 - max(scores.max(), 0) else (best - 3 + flank - 190) * np.log(2) / 3 - 3


def viterbi(model, sequence):
    with np.errstate(divide="ignore"):
        t = _units(np.log(model.transitions[1:].astype(float)), 500).T
        enter = _units(np.log(entries(model)), 500)
    scores = _units(match_scores(model), 500)
    flank = _units(np.log(3 / (len(sequence) + 3)), 500)
    match, insert, delete = np.full((3, model.nodes), -np.inf)
    best = -32768
    for x in sequence:
        onward = np.max([match + t[MM], insert + t[IM], delete + t[DM]], axis=0)
        insert = np.maximum(match + t[MI], insert + np.minimum(t[II], -1))
        match = np.maximum(np.append(-np.inf, onward[:-1]), max(12000, best - 500) + flank + enter) + scores[x]
        for k in range(1, model.nodes):
            delete[k] = max(match[k - 1] + t[MD, k - 1], delete[k - 1] + t[DD, k - 1])
        best = max(best, match.max())
    return np.inf if best >= 32767 else (best - 500 + flank - 12000) * np.log(2) / 500 - 3


def bias(model, sequence):
    alphabet = model.alphabet
    length = len(sequence)
    run = model.nodes / 8
    meanings = [*alphabet.symbols[: alphabet.size], "", *alphabet.ambiguities, "", ""]
    members = [[alphabet.symbols.index(letter) for letter in letters] for letters in meanings]
    odds = [model.composition[m].sum() / np.array(alphabet.background)[m].sum() if m else 1 for m in members]
    moves = np.array([[length, 1], [1, run]]) / [[length + 1], [run + 1]]
    state = np.array([0.999, 0.001])
    for x in sequence:
        state = (state * [1, odds[x]]) @ moves
    return np.log(state.sum()) + length * np.log(length / (length + 1)) - np.log(length + 1)


def forward(model, sequence):
    t = model.transitions[1:].astype(np.longdouble).T
    enter = entries(model)
    odds = np.exp(match_scores(model))
    match, insert, delete = np.zeros((3, model.nodes), np.longdouble)
    leave = 3 / (len(sequence) + 3)
    flank = 1
    ended = 0
    for x in sequence:
        onward = match * t[MM] + insert * t[IM] + delete * t[DM]
        insert = match * t[MI] + insert * t[II]
        match = (np.append(0, onward[:-1]) + (flank + ended) * leave * enter) * odds[x]
        for k in range(1, model.nodes):
            delete[k] = match[k - 1] * t[MD, k - 1] + delete[k - 1] * t[DD, k - 1]
        flank = flank * (1 - leave)
        ended = ended * (1 - leave) + (match.sum() + delete.sum()) / 2
    return float(np.log(ended * leave)) if ended else -np.inf
