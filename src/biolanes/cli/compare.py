"""`biolanes compare`: score segmentations against a reference."""

import argparse
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from biolanes import InputError
from biolanes.cli import outputs
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime
from biolanes.files import kinds
from biolanes.pathology.choices import ALLOWED, Choices, for_both_sides

_OUTPUTS = {
    "json": "the scores, as JSON",
    "pairs": "every pair and every unmatched object, as CSV, .tsv or .parquet",
    "report": "one self-contained HTML page, with every metric and with pictures",
    "geojson": "the matched, missed and extra objects, for QuPath",
    "consensus": "the objects that most of several predictions agree on, as GeoJSON",
}
_KINDS = {
    "--json": (kinds.JSON,),
    "--pairs": (kinds.PAIRS,),
    "--report": (kinds.PAGE,),
    "--geojson": (kinds.VERDICTS,),
    "--consensus": (kinds.VERDICTS,),
}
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


def configure(parser: Parser) -> None:
    parser.add_argument("reference", help="outlines or a label mask, in any known format; or a folder of them")
    parser.add_argument("prediction", nargs="+", help="the same; several are ranked")
    add = parser.add_argument_group("files to write").add_argument
    for name, meaning in _OUTPUTS.items():
        add(f"--{name}", metavar="FILE", help=meaning)

    add = parser.add_argument_group("what to score").add_argument
    add("--metrics", default="", metavar="LIST", help="more scores: f1, centroid, classes, splits, hausdorff, or all")
    add("--radius", type=float, metavar="R", help="how far apart centroids may be to match (default: 12)")
    add("--rank-by", default="pq", metavar="SCORE", help="the score that orders several predictions (default: pq)")
    add("--scale", type=_one_or_two(float), metavar="S[,SY]", help="multiply the prediction's coordinates")
    add("--offset", type=_one_or_two(float), metavar="X,Y", help="then add this to them")
    add("--within", metavar="FILE", help="score only the objects that lie at least half inside these regions")

    group = parser.add_argument_group(
        "choices that a file leaves open", "Give A,B for the reference and the prediction apart."
    )
    for name, meaning in _CHOICES.items():
        group.add_argument(f"--{name}", type=_one_or_two(str), metavar="|".join(ALLOWED[name]), help=meaning)
    group.add_argument(
        "--z-plane", type=_one_or_two(int), metavar="N", help="of MERSCOPE's outlines or a stack, from 0"
    )
    add_coarse_options(add_runtime_options(parser))


def run(options: argparse.Namespace) -> None:
    from biolanes.pathology.formats.opening import is_folder

    wanted = {f"--{name}": path for name in _OUTPUTS if (path := getattr(options, name)) is not None}
    inputs = [options.reference, *options.prediction, *filter(None, [options.within])]
    several = len(options.prediction) > 1
    folders = any(map(is_folder, [options.reference, *options.prediction]))
    if options.geojson and (several or folders):
        raise InputError("--geojson shows one comparison, so it needs one reference file and one prediction")
    if options.consensus and (not several or folders):
        raise InputError("--consensus needs at least two predictions, each a file")
    if (options.cluster is not None or options.resume is not None) and not is_folder(options.reference):
        raise InputError("--cluster and --resume share out the slides of a study, so they need a folder on each side")
    members = [os.path.join(path, entry) for path in filter(is_folder, inputs) for entry in os.listdir(path)]

    with outputs.of_command(options, inputs + members) as files:
        streams = outputs.streams(files, wanted, _KINDS)
        with runtime(options):
            result = _compute(options, several, folders)
            _write(result, streams, options)
    if not {"-", "/dev/stdout"} & set(wanted.values()):
        print("\n".join(_printable(line).rstrip() for line in _summary(result)))
    if failures := getattr(result, "failures", None):
        raise InputError(f"{len(failures)} of the images could not be scored. The first: {failures[0]}")


def _compute(options: argparse.Namespace, several: bool, folders: bool) -> Any:
    """Call `compare`, `study` or `rank`, as the inputs require."""
    from biolanes import pathology

    names = ("metrics", "radius", "scale", "offset", "within", *Choices._fields)
    keywords = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    if not several and not folders:
        return pathology.compare(options.reference, options.prediction[0], **keywords)
    keywords["pairs"] = options.pairs is not None
    if several:
        return pathology.rank(options.reference, options.prediction, by=options.rank_by, **keywords)
    if options.report:  # a study keeps only scores, so the report can't add any afterwards
        keywords["metrics"] += ",classes,splits,centroid,hausdorff"
    return pathology.study(options.reference, options.prediction[0], **keywords)


def _write(result: Any, streams: dict[str, BinaryIO], options: argparse.Namespace) -> None:
    if "--json" in streams:
        streams["--json"].write(json.dumps(result.to_dict(), indent=2).encode() + b"\n")
    if "--pairs" in streams:
        from biolanes.pathology.formats.pair_tables import write_table

        write_table(streams["--pairs"], result.pairs(), options.pairs)
    if "--geojson" in streams:
        from biolanes.pathology.formats.geojson_writer import write_verdicts

        write_verdicts(streams["--geojson"], result.agreement)
    if "--report" in streams:
        streams["--report"].write(result.report_page())
    if "--consensus" in streams:
        from biolanes.pathology import consensus

        choices = for_both_sides({name: getattr(options, name) for name in Choices._fields})[1]._asdict()
        placing = {name: getattr(options, name) for name in ("scale", "offset", "within")}
        consensus(options.prediction, **placing, **choices).write(streams["--consensus"])


def _summary(result: Any) -> Iterator[str]:
    """Yield the lines that the command prints."""
    from biolanes.pathology.scores import summaries

    if hasattr(result, "outcomes"):
        for side, role in enumerate(("Reference: ", "Prediction:")):
            formats = list(dict.fromkeys(outcome.formats[side] for outcome in result.outcomes.values()))
            yield f"{role} {'; '.join(formats[:3])}{'; ...' if len(formats) > 3 else ''}"
        is_study = hasattr(result, "pooled")
        yield from _table_lines(summaries.of_study(result) if is_study else summaries.of_ranking(result))
        parts = {"Pooled": result.pooled} if is_study else result.scores
        for name, scores in parts.items():
            if scores.keys() & {"f1", "centroid", "classes", "splits", "mean_hausdorff"}:
                yield from ("", name)
                yield from _details(scores)
        return
    for role, objects in (("Reference: ", result.reference), ("Prediction:", result.prediction)):
        repairs = f", {objects.repairs:,} repaired" if objects.repairs else ""
        yield f"{role} {objects.name}: {len(objects):,} objects{repairs} ({objects.format})"
    yield from _details(result)


def _details(scores: Any) -> Iterator[str]:
    from biolanes.pathology.scores import summaries

    yield from _table_lines(summaries.main_scores(scores))
    if "f1" in scores:
        yield from _table_lines(summaries.f1_scores(scores))
    for rows in summaries.class_scores(scores) if "classes" in scores else ():
        yield from _table_lines(rows)


def _table_lines(table: Any) -> Iterator[str]:
    """Yield an empty line and then a table, with text aligned to the left and numbers to the right."""
    from biolanes.report.page import shown

    cells = [[_printable(shown(value)) for value in row] for row in [table.columns, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if isinstance(value, str) else ">" for value in table.rows[0]]
    yield from ("", table.caption) if table.caption else ("",)
    for row in cells:
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))


def _printable(text: str) -> str:
    """Escape the control characters in a user's names, so that they don't reach the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
