"""`biolanes compare`: score segmentations against a reference."""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from biolanes import InputError
from biolanes.cli import outputs
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime
from biolanes.errors import printable
from biolanes.files import kinds
from biolanes.pathology.choices import ALLOWED, Choices, for_both_sides

_OUTPUTS = {
    "json": "the scores, as JSON",
    "pairs": "every pair and every unmatched object, as CSV, .tsv or .parquet",
    "table": "the scores of every image of a study, or of every prediction, in the same formats",
    "report": "one self-contained HTML page, with every metric and with pictures",
    "geojson": "the matched, missed and extra objects, for QuPath",
    "consensus": "the objects that most of several predictions agree on, as GeoJSON",
}
_KINDS = {
    "--json": (kinds.JSON,),
    "--pairs": (kinds.PAIRS,),
    "--table": (kinds.SCORES,),
    "--report": (kinds.PAGE,),
    "--geojson": (kinds.VERDICTS,),
    "--consensus": (kinds.VERDICTS,),
}
_KEYWORDS = (
    *("metrics", "protocol", "iou", "radius", "class_map", "within", "scale", "offset", "affine"),
    *("group_by", "missing"),
)
_ONE_COMPARISON = "--geojson shows one comparison, so it needs one reference file and one prediction"
_CHOICES = {
    "outline": "which outline of QuPath's cells to score",
    "objects": "which of a QuPath file's objects to score (default: its cells, if it has any)",
    "mask": "what a mask's values number; each connected piece of a class is an object",
    "vertices": "what outlines pass through in a pixel (default: centres for HoVer-Net and QuIP)",
    "parts": "whether a multipolygon is one object, as by default, or one for each part",
}


def _one_or_two(kind: type) -> Any:
    """Make an argument type for one value, or for two with a comma between them."""

    def parse(text: str) -> Any:
        try:
            values = tuple(kind(part) if part or kind is float else None for part in text.split(","))
        except ValueError:
            values = ()
        if len(values) not in (1, 2):
            raise argparse.ArgumentTypeError(f"needs one value, or two with a comma between them, not {text!r}")
        return values if len(values) == 2 else values[0]

    return parse


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs numbers with commas between them, not {text!r}") from None


def configure(parser: Parser) -> None:
    parser.add_argument("reference", nargs="?", help="outlines, points or a label mask; or a folder or array of them")
    parser.add_argument("prediction", nargs="*", help="the same; several are ranked")
    add = parser.add_argument_group("files to write").add_argument
    for name, meaning in _OUTPUTS.items():
        add(f"--{name}", metavar="FILE", help=meaning)
    add("--image", metavar="SLIDE", help="the tissue to show in the report; for a study, a folder or an array")

    add = parser.add_argument_group("what to score").add_argument
    add(
        "--metrics",
        default="",
        metavar="LIST",
        help="more scores: f1, centroid, classes, sizes, splits, hausdorff, all",
    )
    add("--protocol", metavar="NAME", help="a benchmark's conventions: pannuke, conic, cellpose or stardist")
    add("--iou", type=float, metavar="T", help="the threshold for a match (default: 0.5)")
    add(
        "--radius", type=float, metavar="R", help="how far apart centroids may be (default: the objects' median radius)"
    )
    add("--class-map", metavar="OLD=NEW,...", help="rename classes on both sides; or a JSON or CSV file of such pairs")
    add("--class-masks", metavar="A,B", help="masks that give the classes of the reference and of each prediction")
    add("--within", metavar="FILE", help="clip both sides to these regions")
    add("--scale", type=_one_or_two(float), metavar="S[,SY]", help="multiply the prediction's coordinates")
    add("--offset", type=_one_or_two(float), metavar="X,Y", help="then add this to them")
    add("--affine", metavar="A,B,X,C,D,Y", help="then apply this 2 by 3 matrix, or the one in this file")

    add = parser.add_argument_group("studies and rankings").add_argument
    add("--manifest", metavar="FILE", help="a table of the images: their files, or their groups and patients")
    add(
        "--group-by", metavar="COLUMN", help="the manifest's column of groups (default: group, tissue, site or patient)"
    )
    add(
        "--missing", metavar="empty|skip", help="what an image with no prediction counts as (default: empty, a failure)"
    )
    add("--rank-by", metavar="SCORE", help="any score, to order several predictions (default: pq, or the protocol's)")

    add = parser.add_argument_group(
        "choices that a file leaves open", "Give A,B for the reference and the prediction apart."
    ).add_argument
    for name, meaning in _CHOICES.items():
        add(f"--{name}", type=_one_or_two(str), metavar="|".join(ALLOWED[name]), help=meaning)
    add("--z-plane", type=_one_or_two(int), metavar="N", help="of outlines on several planes, or of a stack, from 0")
    add(
        "--axes",
        type=_one_or_two(str),
        metavar="ZYX|NYX|NYXC|YXC",
        help="Z for a volume, N for patches, C for channels",
    )
    add("--spacing", type=_numbers, metavar="Z,Y,X", help="the size of a volume's voxels (default: the file's)")
    add("--variable", type=_one_or_two(str), metavar="NAME", help="the array to read from a MATLAB or npz file")
    add(
        "--exclusions", type=_one_or_two(str), metavar="GROUP", help="XML annotations to cut out of the others, or none"
    )
    add("--void", type=_one_or_two(str), metavar="N|none", help="a mask's value for pixels to leave out, such as 255")
    add_coarse_options(add_runtime_options(parser))


def _input_files(options: argparse.Namespace, manifest: Any) -> list[str]:
    """List every file that may be read, so that no output takes its place."""
    from biolanes.pathology.formats.opening import is_folder

    named = [options.within, options.image, options.manifest, options.class_map, options.affine]
    named += (options.class_masks or "").split(",")
    named += [path for heading in manifest.columns for path in manifest.paths([heading])] if manifest else []
    inputs = [*filter(None, [options.reference]), *options.prediction, *filter(os.path.exists, filter(None, named))]
    return inputs + [os.path.join(path, entry) for path in filter(is_folder, inputs) for entry in os.listdir(path)]


def run(options: argparse.Namespace) -> None:
    from biolanes.pathology.formats.opening import is_folder

    manifest = None
    if options.manifest is not None:
        from biolanes.pathology.studies.manifests import read_manifest

        manifest = read_manifest(options.manifest, options.group_by)
    elif not options.prediction:
        raise InputError("compare needs a reference and a prediction, or --manifest")
    wanted = {f"--{name}": path for name in _OUTPUTS if (path := getattr(options, name)) is not None}
    several = len(options.prediction or (manifest.models if manifest else ())) > 1
    folders = manifest is not None or any(map(is_folder, [options.reference, *options.prediction]))
    if options.geojson and (several or folders):
        raise InputError(_ONE_COMPARISON)
    if options.consensus and (not several or folders):
        raise InputError("--consensus needs at least two predictions, each a file")
    if (options.cluster is not None or options.resume is not None) and not folders:
        raise InputError("--cluster and --resume share out the slides of a study, so they need a folder on each side")
    if options.image is not None and (several or not options.report or not os.path.exists(options.image)):
        raise InputError("--image needs a slide that exists, and is shown in the --report of one prediction")

    with outputs.of_command(options, _input_files(options, manifest)) as files:
        streams = outputs.streams(files, wanted, _KINDS)
        with runtime(options):
            result = _compute(options, several, manifest)
            _write(result, streams, options)
    if not outputs.use_stdout(wanted.values()):
        print("\n".join(printable(line).rstrip() for line in _summary(result)))
    if failures := getattr(result, "failures", None):
        raise InputError(
            f"{len(failures)} of the images could not be scored, or had no prediction. The first: {failures[0]}"
        )


def _compute(options: argparse.Namespace, several: bool, manifest: Any) -> Any:
    """Call `compare` or `rank`."""
    from biolanes import pathology

    keywords = {name: value for name in (*_KEYWORDS, *Choices._fields) if (value := getattr(options, name)) is not None}
    keywords |= {"manifest": manifest, "pairs": options.pairs is not None}
    if options.class_masks is not None:
        keywords["class_masks"] = [path or None for path in options.class_masks.split(",")]
    if several:
        return pathology.rank(options.reference, options.prediction, by=options.rank_by, **keywords)
    if options.report:  # a study keeps only scores, so the report can't add any afterwards
        keywords["study_metrics"] = "classes,sizes,splits,centroid,hausdorff"
    return pathology.compare(options.reference, *options.prediction, image=options.image, **keywords)


def _as_json(content: dict[str, Any]) -> str:
    """Indent the JSON, but give each of a study's images one line, which is several times quicker to write."""
    images = ",\n    ".join(map(json.dumps, content.pop("images", ())))
    text = json.dumps(content, indent=2)
    return f'{text[:-2]},\n  "images": [\n    {images}\n  ]\n}}\n' if images else f"{text}\n"


def _write(result: Any, streams: dict[str, BinaryIO], options: argparse.Namespace) -> None:
    if "--json" in streams:
        streams["--json"].write(_as_json(result.to_dict()).encode())
    for name in ("pairs", "table"):
        if f"--{name}" in streams:
            from biolanes.pathology.formats.pair_tables import write_table

            write_table(streams[f"--{name}"], getattr(result, name)(), getattr(options, name))
    if "--geojson" in streams:
        from biolanes.pathology.formats.geojson_writer import write_verdicts

        if not hasattr(result, "agreement"):
            raise InputError(_ONE_COMPARISON)
        write_verdicts(streams["--geojson"], result.agreement)
    if "--report" in streams:
        streams["--report"].write(result.report_page())
    if "--consensus" in streams:
        from biolanes.pathology import consensus

        choices = for_both_sides({name: getattr(options, name) for name in Choices._fields})[1]._asdict()
        placing = {name: getattr(options, name) for name in ("scale", "offset", "affine", "within")}
        consensus(options.prediction, **placing, **choices).write(streams["--consensus"])


def _summary(result: Any) -> Iterator[str]:
    """Yield the lines that the command prints."""
    from biolanes.pathology.scores import summaries

    if hasattr(result, "agreement"):
        for role, objects in (("Reference: ", result.reference), ("Prediction:", result.prediction)):
            repairs = f", {objects.repairs:,} repaired" if objects.repairs else ""
            yield f"{role} {objects.name}: {len(objects):,} objects{repairs} ({objects.format})"
        tables = summaries.details(result, result.options)
    else:
        is_study = hasattr(result, "pooled")
        read_as = result.formats if is_study else [entry.formats for entry in result.entries.values()]
        for side, role in enumerate(("Reference: ", "Prediction:")):
            formats = list(dict.fromkeys(both[side] for both in read_as))
            yield f"{role} {'; '.join(formats[:3])}{'; ...' if len(formats) > 3 else ''}"
        tables = summaries.of_study(result) if is_study else summaries.of_ranking(result)
    for table in tables:
        yield from _table_lines(table)


def _table_lines(table: Any) -> Iterator[str]:
    """Yield an empty line and then a table, with text aligned to the left and numbers to the right."""
    from biolanes.report.page import shown

    cells = [[printable(shown(value)) for value in row] for row in [table.columns, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if any(isinstance(row[at], str) for row in table.rows) else ">" for at in range(len(widths))]
    yield from ("", table.caption) if table.caption else ("",)
    for row in cells:
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
