"""Show how close a forward run came to the loci that `plm simulate` planted.

Usage: python found_against_planted.py SIMULATION_FOLDER FORWARD_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd
from tabulate import tabulate

NEAR_MB = 5


def main(simulation: Path, run: Path) -> None:
    truth = pd.read_csv(simulation / "truth.tsv", sep="\t").query("effect == 'additive'")
    found = pd.read_csv(run / "model.tsv", sep="\t").dropna(subset="index")
    rows, explained = [], set()
    for locus in truth.itertuples():
        distances = (found.loc[found["chrom"] == locus.chrom, "pos"] - locus.pos).abs() / 1e6
        row = [locus.marker, locus.chrom, locus.pos / 1e6, locus.beta]
        if distances.min() <= NEAR_MB:
            nearest = found.loc[distances.idxmin()]
            explained.add(nearest["index"])
            row += [nearest["term"], distances.min(), nearest["beta"]]
        rows.append(row)
    print()
    print(tabulate(rows, ["planted", "chrom", "Mb", "beta", "found", "Mb away", "beta"], floatfmt=".2f"))
    n_found, n_other = sum(len(row) > 4 for row in rows), len(found) - len(explained)
    print(f"\n{n_found} of {len(rows)} planted loci have a selected marker within {NEAR_MB} Mb.")
    print(f"Other markers selected: {n_other}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
