"""The HTML report: each protein's domains, drawn along its length."""

import base64
import zlib
from collections import defaultdict
from html import escape
from importlib import import_module
from typing import NamedTuple

from biolanes import report
from biolanes.errors import printable
from biolanes.files import input_name
from biolanes.protein.formats.writing import encode
from biolanes.protein.pipeline.tophits import Ranking
from biolanes.protein.records import Label

MOST_DRAWN = 20_000
"""The most proteins that a report draws."""

_MOST_PICTURES = 100  # a browser needs minutes for thousands, so beyond this proteins share them
_MOST_LISTED = 10  # models in the summary
_COLOURS = (
    "#0072b2",
    "#b84a00",
    "#007a5a",
    "#a8487c",
    "#6941c6",
    "#8a6500",
    "#0e7490",
    "#b42318",
    "#4d7c0f",
    "#475467",
)
_TITLE_HEIGHT = 24  # pixels
_ROW_HEIGHT = 26
_BOX_HEIGHT = 22
_AXIS_HEIGHT = 22


class _Domain(NamedTuple):
    first: int
    last: int
    model: str
    evalue: float
    included: bool


class _Protein(NamedTuple):
    label: Label
    length: int
    domains: list[_Domain]


class Report:
    """Gathers the reported domains of a run's rankings by protein."""

    def __init__(self, program: str, queries: str, targets: str) -> None:
        import_module("jinja2")  # if it is missing, say so before the search
        self._subtitle = _printable(f"{program} of {input_name(queries)} against {input_name(targets)}")
        self._proteins: dict[int, _Protein] = {}
        self._descriptions: dict[str, str] = {}
        self._searched = 0

    def add(self, ranking: Ranking) -> None:
        self._searched = self._searched + len(ranking.queries) if ranking.scanned else ranking.counts.targets
        if not len(ranking.domains):
            return
        models, sequences = ranking.model_and_sequence_labels()
        places = ranking.sequence_places()
        lengths = ranking.lengths()[1]
        rows = zip(*ranking.domains.lists("hit ali_from ali_to i_evalue included"), strict=True)
        for hit, first, last, evalue, included in rows:
            protein = self._proteins.setdefault(places[hit], _Protein(sequences[hit], int(lengths[hit]), []))
            name = _printable(models[hit].name)
            protein.domains.append(_Domain(first, last, name, evalue, included))
            self._descriptions[name] = models[hit].description

    def page(self) -> bytes:
        proteins = [protein for _, protein in sorted(self._proteins.items())]
        domains = [domain for protein in proteins for domain in protein.domains]
        scores = [
            report.Score("Proteins searched", self._searched),
            report.Score("With a domain", len(proteins)),
            report.Score("Domains", len(domains), "reported"),
            report.Score("Significant", sum(domain.included for domain in domains), "within the inclusion thresholds"),
        ]
        notes = [] if proteins else ["No domain met the reporting thresholds."]
        if len(proteins) > MOST_DRAWN:
            notes.append(f"Only the first {MOST_DRAWN:,} proteins are drawn. --tsv lists the domains of all.")
        sections = [report.Section("Summary", [report.Scores(scores), report.Notes(notes)])]
        if proteins:
            drawn = proteins[:MOST_DRAWN]
            size = -(-len(drawn) // _MOST_PICTURES)
            pictures = report.Pictures([_picture(drawn[at : at + size]) for at in range(0, len(drawn), size)])
            legend = (
                "In the file's order, each on a scale of its own. A box spans a domain's alignment, and is hollow if "
                "the domain is not significant. Captions give the domains' residues and independent E-values."
            )
            sections.append(report.Section("Commonest models", [self._commonest(proteins)]))
            sections.append(report.Section("Proteins", [pictures], legend))
        return report.render("Protein domains", self._subtitle, sections)

    def _commonest(self, proteins: list[_Protein]) -> report.Table:
        found = defaultdict(list)
        for number, protein in enumerate(proteins):
            for domain in protein.domains:
                found[domain.model].append((number, domain.included))
        rows = [
            (name, _printable(self._descriptions[name]), len(dict(each)), len(each), sum(good for _, good in each))
            for name, each in found.items()
        ]
        rows.sort(key=lambda row: (-row[4], -row[3], row[0]))
        return report.Table(("Model", "Description", "Proteins", "Domains", "Significant"), rows[:_MOST_LISTED])


def _printable(text: str) -> str:
    """Escape control characters and bytes that are not UTF-8, since SVG can hold neither."""
    return printable(encode(text).decode(errors="backslashreplace"))


def _rows(domains: list[_Domain]) -> list[int]:
    """Assign each domain to the first row in which it overlaps no other."""
    rows: list[list[_Domain]] = [[]]
    places = []
    for domain in domains:
        free = (all(domain.last < other.first or other.last < domain.first for other in row) for row in rows)
        if (place := next((number for number, fits in enumerate(free) if fits), len(rows))) == len(rows):
            rows.append([])
        rows[place].append(domain)
        places.append(place)
    return places


def _box(domain: _Domain, row: int, length: int) -> str:
    """Draw a domain as a nested SVG element, which clips a name that is too long."""
    colour = _COLOURS[zlib.crc32(domain.model.encode()) % len(_COLOURS)]
    fill, ink = (colour, "#fff") if domain.included else ("#fff", colour)
    left = (domain.first - 1) / length
    width = (domain.last - domain.first + 1) / length
    return (
        f'<svg x="{left:.3%}" y="{_TITLE_HEIGHT + row * _ROW_HEIGHT}" width="{width:.3%}" height="{_BOX_HEIGHT}">'
        f'<rect width="100%" height="100%" rx="5" fill="{fill}" stroke="{colour}" stroke-width="2"/>'
        f'<text x="6" y="15" fill="{ink}">{escape(domain.model)}</text></svg>'
    )


def _track(protein: _Protein, top: int) -> tuple[str, int]:
    """Draw a protein, and return its height too. Positions are percentages, so text keeps its size at any width."""
    name, _, description = protein.label
    domains = sorted(protein.domains, key=lambda domain: domain.evalue)
    rows = _rows(domains)
    bottom = _TITLE_HEIGHT + (max(rows) + 1) * _ROW_HEIGHT
    parts = [
        f'<g transform="translate(0 {top})"><text y="16" font-size="14">',
        f'<tspan font-weight="600" fill="#101828">{escape(_printable(name))}</tspan> ',
        f"{escape(_printable(description))}</text>",
        f'<rect y="{_TITLE_HEIGHT + _BOX_HEIGHT // 2 - 2}" width="100%" height="4" fill="#d0d5dd"/>',
        *(_box(domain, row, protein.length) for domain, row in zip(domains, rows, strict=True)),
        f'<text y="{bottom + 10}">1</text>',
        f'<text x="100%" y="{bottom + 10}" text-anchor="end">{protein.length:,}</text></g>',
    ]
    return "".join(parts), bottom + _AXIS_HEIGHT


def _listing(protein: _Protein) -> str:
    domains = (
        f"{each.model} {each.first}\N{EN DASH}{each.last} ({each.evalue:.2g})" for each in sorted(protein.domains)
    )
    return f"{_printable(protein.label.name)}: {', '.join(domains)}."


def _picture(proteins: list[_Protein]) -> report.Picture:
    tracks = []
    top = 0
    for protein in proteins:
        track, height = _track(protein, top)
        tracks.append(track)
        top += height
    drawing = (
        f'<svg xmlns="http://www.w3.org/2000/svg" height="{top}" font-family="system-ui,sans-serif" font-size="12" '
        f'fill="{report.GREY}">{"".join(tracks)}</svg>'
    )
    address = "data:image/svg+xml;base64," + base64.b64encode(drawing.encode()).decode()
    return report.Picture(address, " ".join(map(_listing, proteins)))
