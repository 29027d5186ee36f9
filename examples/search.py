"""Searches 1,000 proteins with five Pfam models, at Pfam's own cutoffs, and prints each family's best hit."""

from pathlib import Path

from biolanes import protein

here = Path(__file__).parent
hits = protein.search(here / "models.hmm", here / "proteins.fa", cutoff="gathering")

print(f"{'Family':16}{'Proteins':>9}{'Domains':>9}  {'Best hit':32}{'Bits':>7}{'E-value':>10}")
for family in hits.by_query():
    best = family[0]
    counts = f"{len(family):9}{len(family.domains):9}"
    print(f"{family.query:16}{counts}  {best.target:32}{best.score:7.1f}{best.evalue:10.1e}")
