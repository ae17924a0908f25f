"""Show how close a forward run, and a scan of pairs, came to the loci that `plm simulate` planted.

Usage: python found_against_planted.py SIMULATION_FOLDER FORWARD_FOLDER [EPISTASIS_FOLDER]
"""

import sys
from pathlib import Path

import pandas as pd
from tabulate import tabulate

NEAR_MB = 5


def main(simulation: Path, run: Path, pairs: Path | None = None) -> None:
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
    if pairs:
        show_pairs(simulation, pairs)


def show_pairs(simulation: Path, run: Path) -> None:
    loci = pd.read_csv(run / "loci.tsv", sep="\t")
    for pair in pd.read_csv(simulation / "truth.tsv", sep="\t").query("effect == 'epistatic'").itertuples():
        near = loci
        for side, (chrom, pos) in enumerate(sorted([(pair.chrom, pair.pos), (pair.chrom2, pair.pos2)]), 1):
            near = near[(near[f"chrom{side}"] == chrom) & ((near[f"pos{side}"] - pos).abs() <= NEAR_MB * 1e6)]
        found = f"is row {near['locus'].iloc[0]} of loci.tsv" if len(near) else "was not found"
        print(f"The planted pair of {pair.marker} and {pair.marker2} {found}.")
    if "passes" in loci:
        print(f"Pairs of loci that pass the threshold: {loci['passes'].sum()}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
