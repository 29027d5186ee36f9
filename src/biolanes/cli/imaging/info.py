"""`biolanes info`: list what an image file or a folder holds."""

import argparse
import json
from collections import Counter

from biolanes.cli.options import Parser
from biolanes.errors import printable
from biolanes.imaging.formats.contents import Entry, info
from biolanes.imaging.volume import shape_text


def configure(parser: Parser) -> None:
    parser.add_argument("path", metavar="PATH", help="an image, a DICOM file, or a folder of either")
    parser.add_argument("--json", action="store_true", help="print a list of objects, one for each series or file")


def run(options: argparse.Namespace) -> None:
    entries = info(options.path)
    if options.json:
        print(json.dumps([entry._asdict() for entry in entries], indent=1))
    else:
        print("\n\n".join(map(_text, entries)))


def _text(entry: Entry) -> str:
    spacing = f"{shape_text(tuple(f'{step:.4g}' for step in entry.spacing))} mm" if entry.spacing else "unknown"
    shells = Counter(map(round, entry.bvalues or ()))
    weightings = ", ".join(f"{bvalue} (x{count})" for bvalue, count in sorted(shells.items()))
    fields = {
        "file": entry.file,
        "series": entry.series,
        "description": entry.description,
        "uid": entry.uid,
        "modality": entry.modality,
        "size": shape_text(entry.size),
        "frames": not entry.fault and f"{entry.frames}{f', {entry.interval:.4g} s apart' if entry.interval else ''}",
        "spacing": not entry.fault and spacing,
        "axes": entry.axes,
        "b-values": f"{min(shells)} to {max(shells)}" if len(shells) > 8 else weightings,
        "can't be read": entry.fault,
    }
    return "\n".join(printable(f"{name}: {value}") for name, value in fields.items() if value)
