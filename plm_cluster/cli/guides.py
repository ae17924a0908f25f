"""How a command's help is laid out: an example, the options that most runs give, and the others in groups."""

from typing import NamedTuple

from ..options import ScanOptions
from ..options.base import REQUIRED, Option, Options


class Guide(NamedTuple):
    example: str = ""  # what follows the command's name
    common: str = ""  # the options that most runs give, beside those that all must


_TRAIT = "--pheno traits.csv --trait height"
GUIDES = {
    "convert": Guide("lines.vcf.gz -o lines.h5", "map chrom min_maf keep"),
    "info": Guide("lines.h5 --verify", "verify"),
    "qc": Guide("lines.h5 -o qc", "keep chrom"),
    "simulate": Guide("--samples 1000 --markers 20000 -o sim", "design samples markers qtl heritability"),
    "project": Guide("founders.h5 --linkage linkage.h5 --lines lines.csv --parents families.csv -o snps.h5"),
    "align": Guide("genome.fa probes.tsv --markers -o placed", "out markers min_length both"),
    "scan": Guide(f"lines.h5 {_TRAIT} --factors site -o scan", "trait covariates factors min_maf max_p permutations"),
    "forward": Guide(f"lines.h5 {_TRAIT} --factors family -o forward", "trait covariates factors steps nest"),
    "resample": Guide(
        f"lines.h5 {_TRAIT} --factors family -o rmip",
        "trait covariates factors replicates permutations by_chromosome condition",
    ),
    "epistasis": Guide(f"lines.h5 {_TRAIT} --min-maf 0.05 -o pairs", "trait covariates factors test min_maf top set1"),
    "kinship": Guide("lines.h5 --min-maf 0.01 -o kinship", "components loco min_maf"),
    "fit": Guide(
        f"lines.h5 {_TRAIT} --marker-terms m1,m2 --products m1:m2 -o fit",
        "trait covariates factors marker_terms products",
    ),
    "cor": Guide("--pheno traits.csv --method spearman -o correlations", "pheno trait extract method"),
    "dist": Guide("lines.h5 --metric ibs -o distances", "metric"),
    "means": Guide(
        "--pheno plots.csv --trait yield --environment site --factors site:block -o means",
        "trait environment factors covariates",
    ),
    "predict": Guide(f"lines.h5 {_TRAIT} --folds 10 -o predict", "pheno trait factors folds fold_by effects"),
    "loci": Guide("scan --genes genes.gff3 -o loci", "genes trait max_p"),
    "report": Guide("scan", "trait"),
    "merge": Guide("pairs"),
    "doctor": Guide("--check", "check out"),
}

# An option is in one of these groups only if it is declared just as `scan` has it.
SHARED = {
    "Traits": "pheno trait covariates factors covariate_file missing_value average_repeats",
    "The model": "kinship sex transform model case condition coding interact plain",
    "Thresholds": "alpha permutations permute_within seed",
    "Which samples": "keep remove max_sample_missing",
    "Which markers": "extract exclude chrom min_maf min_mac max_missing max_het hwe",
    "Reading files": "map id_column sheet markers_in missing_call vcf_field",
    "Running": "out overwrite quiet threads mode device_memory host_memory dry_run part checkpoint_interval",
}


def is_required(option: Option) -> bool:
    """On the command line."""
    return option.default is REQUIRED or option.required_in_shell


def shared_groups(options_type: type[Options]) -> dict[str, list[str]]:
    """The options of each shared group that a command takes."""
    of_scan = ScanOptions.declared()
    declared = options_type.declared()
    return {
        title: [name for name in names.split() if declared.get(name) == of_scan[name]]
        for title, names in SHARED.items()
    }


def help_groups(options_type: type[Options], guide: Guide) -> dict[str, list[str]]:
    """Every option that has a flag, in the first group that it belongs to. No group is empty."""
    flagged = {name: option for name, option in options_type.declared().items() if not option.positional}
    required = [name for name, option in flagged.items() if is_required(option)]
    required.sort(key=lambda name: name == "out")
    shared = shared_groups(options_type)
    in_shared = {name for names in shared.values() for name in names}
    common = required + guide.common.split()
    particular = [name for name in flagged if name not in in_shared]
    groups = {"Common options": common, "More options" if common else "Options": particular} | shared

    placed: set[str] = set()
    for title, names in groups.items():
        groups[title] = [name for name in dict.fromkeys(names) if name not in placed]
        placed.update(names)
    return {title: names for title, names in groups.items() if names}
