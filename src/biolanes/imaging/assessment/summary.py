"""Turns what each visit shows into RECIST's categories, and lists what a reader should check."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from biolanes.imaging.assessment import findings, recist
from biolanes.imaging.assessment.alignment import differ_in_modality
from biolanes.imaging.assessment.findings import Scene
from biolanes.imaging.assessment.plan import Plan
from biolanes.imaging.assessment.records import Finding, Flag, Lesion, LesionVisit, Visit, visit_name
from biolanes.imaging.assessment.results import Assessment
from biolanes.imaging.volume import Volume

NEAR_A_LIMIT = 0.03  # as a share of the sum; readers differ by more than this


def summarise(
    scans: Sequence[Volume],
    scenes: Sequence[Scene],
    overviews: Sequence[Any],
    days: Sequence[float | None],
    how: Plan,
    progression: Mapping[int, bool],
    stable_days: float,
) -> Assessment:
    lesions = [_lesion(label, [scene.lesions[label] for scene in scenes], days, how) for label in how.lesions]
    time_points = []
    for number in range(len(scans)):
        # Only a mask shows new lesions, so the last one stands for the visits after it.
        last_mask = max((visit for visit in how.masks if visit <= number), default=0)
        targets, others = ([one.measurement(number) for one in lesions if one.target == kind] for kind in (True, False))
        new = bool(scenes[last_mask].new)
        time_points.append(recist.TimePoint(targets, others, new, progression.get(number), days[number]))
    visits = []
    for number, categories in enumerate([None, *recist.responses(time_points)]):
        scan = scans[number]
        now = time_points[number]
        flags = scenes[number].flags
        if categories:
            extremes = [_extreme(lesions, time_points[: number + 1], worst) for worst in (False, True)]
            categories, doubts = _decided(categories, *extremes)
            flags += doubts
            flags += _follow_up_flags(now, time_points[0], categories, differ_in_modality(scans[0], scan))
        else:
            flags += _baseline_flags(lesions)
        complete = all(target.evaluable for target in now.targets)
        found = days[number], recist.total(now.targets), complete, categories, scenes[number].new, flags
        visits.append(Visit(*found, scan.shape, scan.affine, overviews[number]))
    return Assessment(lesions, visits, list(_notes(lesions, visits)), stable_days)


def _extreme(lesions: Sequence[Lesion], time_points: Sequence[recist.TimePoint], worst: bool) -> recist.Response:
    """The response at the last time point, with each target's diameters at the worst, or the best, of their spreads."""

    def share(lesion: Lesion, visit: int) -> float:
        finding = lesion.visits[visit].finding
        end = int(worst == (visit == len(time_points) - 1))
        if finding.carried_from is None:
            return finding.spread[end]
        # An outline that is carried over keeps its error. Beyond a guessed one, though, anything may have happened.
        source = lesion.visits[finding.carried_from].finding
        return finding.spread[end] * (source.spread[end] if source.guessed else share(lesion, finding.carried_from))

    def scaled(lesion: Lesion, visit: int) -> recist.Measurement:
        measurement = lesion.measurement(visit)
        return measurement._replace(diameter_mm=share(lesion, visit) * measurement.diameter_mm)

    points = [
        point._replace(targets=[scaled(one, visit) for one in lesions if one.target])
        for visit, point in enumerate(time_points)
    ]
    return recist.responses(points)[-1]


def _decided(
    found: recist.Response, best: recist.Response, worst: recist.Response
) -> tuple[recist.Response, list[Flag]]:
    """A category stands only if the extremes give it too."""
    if best.target == worst.target == found.target:
        return found, []
    overall = found.overall if best.overall == worst.overall == found.overall else "NE"
    possible = " or ".join(dict.fromkeys(str(one.target) for one in (best, found, worst)))
    text = f"the outlines are too uncertain to say whether the targets are {possible}; give masks for them"
    return found._replace(overall=overall, target="NE"), [Flag("uncertain_size", text)]


def _lesion(label: int, seen: Sequence[Finding], days: Sequence[float | None], how: Plan) -> Lesion:
    node = label in how.nodes
    target = label not in how.non_targets
    seen = [one.flagged(*_size_flags(one, node, target, not number)) for number, one in enumerate(seen)]
    visits = (LesionVisit.of(one, seen[0], day, node) for one, day in zip(seen, days, strict=True))
    return Lesion(label, node, target, tuple(visits))


def _size_flags(finding: Finding, node: bool, target: bool, at_baseline: bool) -> Iterator[Flag]:
    if (count := len(finding.size.fragments)) > 1:
        yield Flag("split", f"it is in {count} fragments, whose diameters are added up")
    diameter = finding.largest_share(node) * finding.diameter(node)
    if target and at_baseline and not recist.Measurement(diameter, node).measurable:
        least = recist.MEASURABLE_NODE_MM if node else recist.MEASURABLE_MM
        yield Flag("not_measurable", f"it is {diameter:.1f} mm, and RECIST's targets measure {least} mm or more")
    if target and not at_baseline and finding.is_too_small(node):
        yield Flag("too_small", f"it is too small to measure, and counts as {recist.TOO_SMALL_MM} mm")


def _baseline_flags(lesions: Sequence[Lesion]) -> Iterator[Flag]:
    if (count := sum(lesion.target for lesion in lesions)) > recist.MOST_TARGETS:
        yield Flag("too_many_targets", f"RECIST allows {recist.MOST_TARGETS} targets, but the sum has all {count}")
    for one, other in itertools.combinations(lesions, 2):
        if findings.overlap(one.visits[0].finding, other.visits[0].finding):
            yield Flag("overlap", f"lesions {one.label} and {other.label} overlap, so tissue counts twice")


def _follow_up_flags(
    now: recist.TimePoint, baseline: recist.TimePoint, categories: recist.Response, other_modality: bool
) -> Iterator[Flag]:
    if other_modality:
        yield Flag("other_modality", "its modality is not the baseline's, and a lesion may have another size in it")
    if now.new_lesion:
        yield Flag("new_lesion", "the last mask has a lesion that the baseline lacks, which is progression")
    if categories.needs_judgement:
        text = "the non-target lesions have grown; say with --progression whether that is unequivocal progression"
        yield Flag("non_target_growth", text)
    elif categories.overall != "PD" and now.unequivocal is None and _have_grown(now.non_targets, baseline.non_targets):
        text = "the non-target lesions have grown, though the whole burden has not grown much"
        yield Flag("non_target_growth", f"{text}; if that is unequivocal progression, say so with --progression")
    total = recist.total(now.targets)
    limits = recist.PARTIAL * recist.total(baseline.targets), recist.progression_from(categories.nadir_mm)
    if categories.target == "PD" and total < (1 - NEAR_A_LIMIT) * limits[1]:
        text = f"a target is back, or a node is {recist.NORMAL_NODE_MM} mm or more again, after a complete response"
        yield Flag("back_after_cr", f"{text}; that is progression, however little the sum has grown")
    if categories.target in ("PR", "SD", "PD") and any(abs(total - limit) < NEAR_A_LIMIT * total for limit in limits):
        yield Flag("near_a_limit", f"the sum of diameters is within {NEAR_A_LIMIT:.0%} of another category")


def _have_grown(now: Sequence[recist.Measurement], before: Sequence[recist.Measurement]) -> bool:
    """Whether lesions have grown by as much as would be progression in targets."""
    return any(one.remains for one in now) and recist.total(now) >= recist.progression_from(recist.total(before))


def _notes(lesions: Sequence[Lesion], visits: Sequence[Visit]) -> Iterator[str]:
    """The flags in words. The report shows them, and `assess` gives them as warnings."""
    for number, visit in enumerate(visits):
        name = visit_name(number)
        yield from (f"{name.capitalize()}: {flag.text}." for flag in visit.flags)
        for lesion in lesions:
            yield from (f"Lesion {lesion.label}, {name}: {flag.text}." for flag in lesion.visits[number].finding.flags)
