"""`biolanes hmm2pfam`: look sequences up in a library of HMMER2 models."""

import argparse
from functools import partial

from biolanes.cli.hmmer import hmmer2_command
from biolanes.files.writing import open_output
from biolanes.protein.hmmer2 import text

configure = partial(hmmer2_command.configure, scans=True)


def run(options: argparse.Namespace) -> None:
    with hmmer2_command.running(options, scans=True) as (search, style, advance), open_output("-") as output:
        output.write(text.scan_heading((options.models, options.sequences)))
        for ranking in search.rank_models(style.alignments > 0, advance):
            output.writelines(text.scan_reports(search.infos, ranking, style))
            output.flush()
