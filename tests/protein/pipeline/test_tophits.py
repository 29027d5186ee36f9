"""The corners of ranking that real searches seldom reach."""

import math
from types import SimpleNamespace

import numpy as np

from biolanes.protein.options import validate
from biolanes.protein.pipeline.overlaps import best_per_region
from biolanes.protein.pipeline.tophits import rank
from biolanes.protein.records import COLUMN, DOMAIN, HIT, Comparison, Counts, Label


def ranked(targets, **options):
    """Ranks hits among 1,000 targets. Each is a name, fields of HIT, and fields of DOMAIN for each domain."""
    hits = np.zeros(len(targets), HIT)
    domains = np.zeros(sum(len(found) for _, _, found in targets), DOMAIN)
    hit_fields = [fields | {"domains": len(found)} for _, fields, found in targets]
    for table, rows in ((hits, hit_fields), (domains, [fields for _, _, found in targets for fields in found])):
        for row, fields in zip(table, rows, strict=True):
            for name, value in fields.items():
                row[name] = value
    cutoffs = {"gathering": (25.1, 20.3)}
    model = SimpleNamespace(name="model", accession="", label=Label("model", "", ""), nodes=10, cutoffs=cutoffs)
    labels = [Label(name, "", "") for name, _, _ in targets]
    return rank(
        Comparison(model, Counts(1000, *[0] * 5), labels, hits, domains, np.zeros(0, COLUMN)), validate(options)
    )


def names(labels):
    return [label.name for label in labels]


def test_an_early_weak_hit_is_a_candidate_but_is_not_reported():
    weak = math.log(0.05)
    targets = [("early", {"target": 9, "log_p": weak}, [{}]), ("late", {"target": 900, "log_p": weak}, [{}])]
    assert (names(ranked(targets).queries[0].candidates), ranked(targets).labels) == (["early"], [])
    assert ranked(targets, Z=1000).queries[0].candidates == []


def test_ties_go_by_name_and_then_by_position():
    tied = {"log_p": -50, "score": 10}
    targets = [
        (name, tied | {"target": start}, [{"ali_from": start}]) for name, start in (("b", 1), ("a", 9), ("a", 4))
    ]
    targets.append(("z", {"log_p": -49, "score": 11, "target": 20}, [{}]))
    assert ranked(targets).hits.target_index.tolist() == [4, 9, 1, 20]
    assert ranked(targets, incT=0).hits.target_index.tolist() == [20, 4, 9, 1]


def test_a_score_equal_to_the_models_cutoff_passes():
    below = np.nextafter(np.float32(25.1), np.float32(0))
    targets = [("at", {"score": 25.1}, [{"score": 20.3}, {"score": 20.29}]), ("below", {"score": below}, [{}])]
    ranking = ranked(targets, cutoff="gathering")
    assert names(ranking.labels) == ["at"]
    assert ranking.domains.included.tolist() == [True]
    assert len(ranked(targets, T=0, domT=20.3).domains) == 0  # an option is a double, and float32(20.3) is less


def test_of_domains_with_one_alignment_the_first_best_is_kept():
    spans = [(5, 50, 7), (5, 50, 9), (60, 90, 1), (5, 50, 9), (5, 51, 2)]
    domains = [{"ali_from": a, "ali_to": b, "score": s, "env_to": i, "log_p": -30} for i, (a, b, s) in enumerate(spans)]
    ranking = ranked([("a", {"log_p": -50, "overlaps": 2}, domains), ("b", {"log_p": -40}, domains[:2])])
    assert ranking.domains.lists("hit domain env_to") == [[0, 0, 0, 1, 1], [1, 2, 3, 1, 2], [1, 2, 4, 0, 1]]
    assert ranking.hits.lists("domains reported_domains included_domains") == [[5, 2], [3, 2], [3, 2]]


def test_a_domain_is_included_only_with_its_hit():
    ranking = ranked([("a", {"log_p": math.log(1e-4)}, [{"log_p": -30}])])
    assert (len(ranking.domains), len(ranking.included), ranking.domZ) == (1, 0, 1)


def test_only_domains_that_share_most_of_the_shorter_one_clash():
    def domain(first, last, log_p):
        return {"ali_from": first, "ali_to": last, "log_p": log_p, "columns": 1}

    best = ranked([("a", {"log_p": -90}, [domain(1, 100, -90)])])
    half = domain(91, 110, -30)
    more = domain(1, 39, -80)
    beyond = domain(100, 200, -20)
    others = ranked([("a", {"log_p": -50}, [more, half, beyond]), ("b", {"log_p": -40, "target": 1}, [more])])
    lost = ranked([("a", {"log_p": -50}, [domain(40, 60, -50)])])
    kept = best_per_region([lost, others, best])
    assert [each.domains.lists("hit domain ali_from") for each in kept] == [
        [[]] * 3,
        [[0, 1], [1, 1], [91, 1]],
        [[0], [1], [1]],
    ]
    assert (kept[0].labels, kept[1].hits.included_domains.tolist(), len(kept[1].included)) == ([], [1, 1], 2)
