import base64
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from biolanes import report
from biolanes.report.page import shown

MARKUP = '<b onclick="x">Tumour & "stroma"</b> {{ 1 + 1 }} $\\frac$'


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.texts, self.attributes = [], []
        self.feed(content.decode())

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def picture(**options):
    with report.plot() as plot:
        plot.axes.plot([0, 1], [1, 0])
        plot.axes.set_xlabel(MARKUP)
        return plot.picture(MARKUP, **options)


def test_every_string_stays_text_and_nothing_is_loaded():
    blocks = [
        report.Scores([report.Score(MARKUP, MARKUP, MARKUP)]),
        report.Notes([MARKUP]),
        report.Table([MARKUP], [[MARKUP]], MARKUP),
        report.Pictures([picture()]),
    ]
    page = Page(report.render(MARKUP, MARKUP, [report.Section(MARKUP, blocks, MARKUP)]))
    assert page.texts.count(MARKUP) == 13
    assert not any(name == "onclick" for name, _ in page.attributes)
    assert [value[:5] for name, value in page.attributes if name in ("src", "href")] == ["data:"]


def test_pictures_repeat_exactly():
    assert picture() == picture()
    assert base64.b64decode(picture(pixels=True).address.partition(",")[2]).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.int64(12345), "12,345"),
        (0.65391, "0.6539"),
        (1234.56, "1,234.6"),
        (2e-5, "2.0e-05"),
        (None, "\N{EN DASH}"),
        ("007", "007"),
    ],
)
def test_values(value, text):
    assert shown(value) == text


def test_a_column_is_aligned_as_a_whole():
    rows = [["first", None, "+4.5%", None], [2, 0.5, "\N{MINUS SIGN}12%", "stable"]]
    page = report.render("", "", [report.Section("", [report.Table("abcd", rows)])]).decode()
    assert [("number" in cell) for cell in re.findall(r"<t[hd]\b[^>]*>", page)] == [False, True, True, False] * 3
