"""`biolanes hmm2search`: search a sequence database with a HMMER2 model."""

import argparse
from functools import partial

from biolanes.cli.hmmer import hmmer2_command
from biolanes.files.writing import open_output
from biolanes.protein.hmmer2 import text

configure = partial(hmmer2_command.configure, scans=False)


def run(options: argparse.Namespace) -> None:
    with hmmer2_command.running(options, scans=False) as (search, style, advance):
        ranking = search.rank_sequences(style.alignments > 0, advance)
    with open_output("-") as output:
        output.writelines(text.search_report(search, ranking, (options.models, options.sequences), style))
