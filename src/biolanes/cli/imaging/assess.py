"""`biolanes assess`: from a baseline and its follow-ups to a tumour-response report."""

import argparse
import os
from typing import Any

from biolanes import InputError, flow, imaging
from biolanes.cli.imaging import segment
from biolanes.cli.imaging.image_options import add_reading_options
from biolanes.cli.imaging.register import add_start_option
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime, whole_number
from biolanes.cli.outputs import of_command
from biolanes.files import kinds
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.folders import SUMMARY, claim_report
from biolanes.imaging.assessment.records import DISCLAIMER, visit_name
from biolanes.imaging.assessment.results import Assessment
from biolanes.imaging.options import numbers
from biolanes.imaging.raw import read_scan


class _Node(argparse.Action):
    """The action of --node. Without a number it marks the last box before it, or if there is none every lesion (0)."""

    def __call__(self, parser: Any, options: argparse.Namespace, label: Any, option: str | None = None) -> None:
        options.node = [*options.node, label or len(options.box)]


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
    add(
        "--mask",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        help="your own labels, one for each lesion, taken as given: for the baseline, and then for the next visits",
    )
    add(
        "--days",
        type=numbers,
        nargs="+",
        metavar="D",
        help="each follow-up's days from the baseline (default: by DICOM's dates)",
    )
    add(
        "--node",
        type=whole_number(1),
        nargs="?",
        action=_Node,
        default=[],
        metavar="N",
        help="lesion N is a lymph node; without N, that of the --box before it, or else every lesion",
    )
    add("--no-restore", action="store_true", help="don't denoise the scans")
    segment.add_contour_options(parser)
    add_start_option(parser)
    add_reading_options(parser)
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
    if bool(options.mask) == bool(options.box or options.point):
        raise InputError("give the lesions either with --box and --point, or with --mask")
    with of_command(options, paths + options.mask) as files:
        claim_report(files, folder, len(paths))
        with runtime(options):
            reading = {name: getattr(options, name) for name in ("series", "frame", "fill_gaps")}
            scans = list(flow.map(lambda path: read_scan(path, **reading), paths, name="read"))
            result = imaging.assess(
                scans,
                boxes=options.box,
                points=options.point,
                masks=options.mask,
                structures=options.structure,
                days=options.days and [day for days in options.days for day in days],
                nodes=True if 0 in options.node else options.node,
                method=options.method,
                start=options.start,
                restore=not options.no_restore,
            )
            result.write(folder)
    print(_summary(result), f"report: {os.path.join(folder, 'report.html')}", sep="\n")


def _run_study(options: argparse.Namespace) -> None:
    if any((options.baseline, options.box, options.point, options.mask, options.days, options.node)):
        raise InputError("with --study, the table gives the scans, the lesions, the days and the nodes")
    shared = {name: getattr(options, name) for name in ("method", "start", "series", "frame", "fill_gaps")}
    with of_command(options, [options.study]) as files:
        files.claim_folder("-o", options.output)
        files.claim("-o's", os.path.join(options.output, SUMMARY), kinds.TABLE)
        with runtime(options):
            outcomes = imaging.assess_study(
                options.study, options.output, structures=options.structure, restore=not options.no_restore, **shared
            )
    failed = [name for name, outcome in outcomes.items() if isinstance(outcome, InputError)]
    for name, outcome in outcomes.items():
        print(f"{name}: " + ("failed" if name in failed else f"{outcome['response']} ({outcome['response_name']})"))
    if failed:
        count = f"{len(failed)} of the {len(outcomes)} patients"
        raise InputError(f"{count} could not be assessed. The first, {failed[0]}: {outcomes[failed[0]]}")


def _summary(result: Assessment) -> str:
    lines = []
    for lesion in result.lesions:
        for number, visit in enumerate(lesion.visits):
            change = "" if visit.volume_change_percent is None else f", volume {visit.volume_change_percent:+.1f}%"
            diameters = f"{visit.longest_diameter_mm:.1f} x {visit.perpendicular_diameter_mm:.1f} mm"
            noise = " (within the noise)" if visit.within_noise else ""
            lines.append(
                f"lesion {lesion.label}, {visit_name(number)}: {visit.volume_ml:.4g} mL, {diameters}{change}{noise}"
            )
    return "\n".join([*lines, f"response: {result.response} ({recist.NAMES[result.response]})"])
