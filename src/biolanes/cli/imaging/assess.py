"""`biolanes assess`: from a baseline and its follow-ups to a tumour-response report."""

import argparse
import os
from typing import Any

from biolanes import InputError, flow, imaging
from biolanes.cli.imaging import segment
from biolanes.cli.imaging.image_options import add_scan_options, scan_readings
from biolanes.cli.imaging.register import add_start_option
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime, whole_number
from biolanes.cli.outputs import of_command
from biolanes.files import kinds
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.findings import GIVEN
from biolanes.imaging.assessment.folders import TABLES, claim_report
from biolanes.imaging.assessment.records import DISCLAIMER, LesionVisit, visit_name
from biolanes.imaging.assessment.results import Assessment
from biolanes.imaging.formats.volumes import read_one_of_several
from biolanes.imaging.options import numbers
from biolanes.imaging.raw import read_scan


class _Role(argparse.Action):
    """The action of --node and --non-target. Alone, either marks the last box before it, or else every lesion (0)."""

    def __call__(self, parser: Any, options: argparse.Namespace, label: Any, option: str | None = None) -> None:
        setattr(options, self.dest, [*getattr(options, self.dest), label or len(options.box)])


def followup_box(text: str) -> tuple[int | tuple[int, int], list[float]]:
    """Parses VISIT:LESION:BOX, or VISIT:BOX."""
    *place, box = text.split(":")
    if len(place) not in (1, 2):
        raise ValueError(text)
    return int(place[0]) if len(place) == 1 else (int(place[0]), int(place[1])), numbers(box)


def judgement(text: str) -> tuple[int, bool]:
    """Parses VISIT:yes or VISIT:no."""
    visit, answer = text.lower().split(":")
    return int(visit), bool(("no", "yes").index(answer))


def configure(parser: Parser) -> None:
    parser.epilog = DISCLAIMER
    add = parser.add_argument
    add(
        "baseline",
        metavar="BASELINE",
        nargs="?",
        help="the first scan: NIfTI, NRRD, a DICOM file or folder, or raw CT or MRI",
    )
    add("followups", metavar="FOLLOWUP", nargs="*", help="the later scans, in order")
    add("-o", "--output", required=True, metavar="DIR", help="the folder for report.html, report.json and the masks")
    add("--study", metavar="TABLE.csv", help="many patients: a row for each scan, with patient, scan, and box or mask")
    several: dict[str, Any] = {"action": "append", "default": []}
    add("--box", type=numbers, metavar=segment.BOX, help=f"{segment.BOX_HELP}; one for each lesion", **several)
    add("--point", type=numbers, metavar=segment.POINT, help=segment.POINT_HELP, **several)
    masks = "your own labels, taken as given: for the baseline, and then for the next visits; 'none' skips a visit"
    add("--mask", metavar="FILE", nargs="+", action="extend", default=[], help=masks)
    later = "a box on a follow-up, the first being visit 1, for a lesion that could not be followed"
    add("--followup-box", type=followup_box, metavar="VISIT:LESION:BOX", help=later, **several)
    days = "each follow-up's days from the baseline (default: by DICOM's dates)"
    add("--days", type=numbers, nargs="+", metavar="D", help=days)
    role: dict[str, Any] = {"type": whole_number(1), "nargs": "?", "action": _Role, "default": [], "metavar": "N"}
    add("--node", help="lesion N is a lymph node; without N, that of the --box before it, or else every lesion", **role)
    add("--non-target", help="lesion N is a non-target lesion; without N, as for --node", **role)
    judged = "whether non-target disease has unequivocally progressed at that follow-up"
    add("--progression", type=judgement, metavar="VISIT:yes|no", help=judged, **several)
    stable = "stable disease is a best response from day D on (default: %(default)s)"
    add("--stable-days", type=whole_number(0), default=recist.STABLE_DAYS, metavar="D", help=stable)
    add("--same-patient", action="store_true", help="accept DICOM scans whose headers name different patients")
    add("--seg", action="store_true", help="also write the masks as DICOM SEG, which names the patient")
    add("--no-restore", action="store_true", help="don't denoise the scans")
    segment.add_contour_options(parser)
    add_start_option(parser)
    add_scan_options(parser)
    add_coarse_options(add_runtime_options(parser))


def run(options: argparse.Namespace) -> None:
    if options.study is not None:
        return _run_study(options)
    if not options.followups:
        raise InputError("give a BASELINE and at least one FOLLOWUP, or --study (see `biolanes assess -h`)")
    if options.cluster is not None or options.resume is not None:
        raise InputError("--cluster and --resume share out the patients of a study, so they need --study")
    paths = [options.baseline, *options.followups]
    folder = options.output
    masks = [None if mask.lower() == "none" else mask for mask in options.mask]
    if any(masks[:1]) == bool(options.box or options.point):
        raise InputError("give the lesions either with --box and --point, or with --mask")
    with of_command(options, paths + masks) as files:
        claim_report(files, folder, len(paths), options.seg)
        with runtime(options):
            readings = zip(paths, scan_readings(options, len(paths)), strict=True)
            scans = list(
                flow.map(lambda scan: read_one_of_several(scan[0], read_scan, **scan[1]), readings, name="read")
            )
            if options.seg:
                segment.check_for_seg(scans)
            result = imaging.assess(
                scans,
                boxes=options.box,
                points=options.point,
                masks=masks,
                include=options.include,
                exclude=options.exclude,
                followup_boxes=dict(options.followup_box),
                days=options.days and [day for days in options.days for day in days],
                nodes=True if 0 in options.node else options.node,
                non_targets=True if 0 in options.non_target else options.non_target,
                progression=dict(options.progression),
                **_settings(options),
            )
            result.write(folder, seg_of=scans if options.seg else ())
    print(_summary(result), f"report: {os.path.join(folder, 'report.html')}", sep="\n")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that one patient and a study share."""
    named = {name: getattr(options, name) for name in ("units", "method", "start", "stable_days", "same_patient")}
    return named | {"structures": options.structure, "restore": not options.no_restore}


def _run_study(options: argparse.Namespace) -> None:
    own = "baseline", "box", "point", "mask", "followup_box", "days", "node", "non_target", "progression"
    if any(getattr(options, name) for name in own):
        raise InputError("with --study, the table gives the scans, the lesions and all that is known of them")
    if options.seg or options.include or options.exclude:
        raise InputError("--seg, --include and --exclude are for one patient, not for --study")
    (reading,) = scan_readings(options, 1)
    with of_command(options, [options.study]) as files:
        files.claim_folder("-o", options.output)
        for name in TABLES:
            files.claim("-o's", os.path.join(options.output, name), kinds.TABLE)
        with runtime(options):
            outcomes = imaging.assess_study(options.study, options.output, **_settings(options), **reading)
    failed = [name for name, outcome in outcomes.items() if isinstance(outcome, InputError)]
    for name, outcome in outcomes.items():
        said = "failed" if isinstance(outcome, InputError) else f"{outcome['response']} ({outcome['response_name']})"
        print(f"{name}: {said}")
    if failed:
        count = f"{len(failed)} of the {len(outcomes)} patients"
        raise InputError(f"{count} could not be assessed. The first, {failed[0]}: {outcomes[failed[0]]}")


def _summary(result: Assessment) -> str:
    lines = [
        f"lesion {lesion.label}{'' if lesion.target else ' (non-target)'}, {visit_name(number)}: {_size(visit)}"
        for lesion in result.lesions
        for number, visit in enumerate(lesion.visits)
    ]
    for number, visit in enumerate(result.visits):
        for label, new in visit.new_lesions.items():
            lines.append(f"new lesion {label}, {visit_name(number)}: {_size(LesionVisit.of(new, new, None, False))}")
    if not any(visit.new_lesions for visit in result.visits) and all(
        lesion.visits[-1].finding.source != GIVEN for lesion in result.lesions
    ):
        lines.append("new lesions: not looked for; only a follow-up's mask shows them")
    if len(result.visits) > 2:
        lines.append(
            f"best of all visits: {result.best_response} ({result.confirmed_response} if it must be confirmed)"
        )
    return "\n".join([*lines, f"response: {result.response} ({recist.NAMES[result.response]})"])


def _size(visit: LesionVisit) -> str:
    finding = visit.finding
    if not finding.evaluable:
        return "not evaluable"
    if finding.merged_into:
        return f"merged with lesion {finding.merged_into}"
    diameters = " + ".join(f"{one.longest_mm:.1f} x {one.perpendicular_mm:.1f}" for one in finding.size.fragments)
    change = "" if visit.volume_change_percent is None else f", volume {visit.volume_change_percent:+.1f}%"
    noise = " (within the noise)" if visit.within_noise else ""
    return f"{visit.volume_ml:.4g} mL, {diameters or '0.0 x 0.0'} mm{change}{noise}"
