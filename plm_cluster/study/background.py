"""The background of `resample --by-chromosome`: the loci of --condition, which may be those of other genotypes.

A NAM study selects them among its linkage markers, with a slope in each family. Each chromosome of its SNPs is then
mapped on the residuals of that model without the chromosome's own loci.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.base import pitch
from ..engine.reader import read_codes, read_rows
from ..engine.slice import HeldRows
from ..errors import InputError, count, some
from ..formats.ids import join_rewritten
from ..genotypes import Samples, chromosome_key
from ..log import Log
from ..models.design import Design
from ..models.linear import LeastSquares, LinearModel
from ..models.nested import NestedSlopes
from ..options import ResampleOptions
from ..results import CONVERTED, finished_record, finished_table
from ..store import Store, is_store
from ..tsv import as_name, as_text
from .named import MODEL
from .sections import Section
from .study import Study
from .traits import Traits


@dataclass(frozen=True)
class Background:
    """One trait's loci. `rows` has their genotypes, for the samples of the study's own store."""

    rows: HeldRows
    chromosomes: list[str]  # of each row
    nest: str | None  # the factor in each level of which a locus has a slope

    def others(self, chromosome: str) -> list[int]:
        """The indices of the loci that are not on a chromosome."""
        is_other = [chromosome_key(name) != chromosome_key(chromosome) or not name for name in self.chromosomes]
        return self.rows.indices[np.array(is_other, bool)].tolist()

    def residuals(self, design: Design, chromosomes: Sequence[str]) -> dict[str, np.ndarray]:
        """For each chromosome, what least squares leaves of the trait after the design's effects and those loci."""
        model_type: type[LinearModel] = LeastSquares
        if self.nest:
            design = replace(
                design, factors={self.nest: design.factors[self.nest]} | design.factors, absorbs_first=True
            )
            model_type = NestedSlopes
        model = model_type(design, self.rows, conditioned=[], max_missing=1.0, min_maf=0.0)
        loci = self.rows.indices.tolist()
        loci_on = {name: frozenset(loci).difference(self.others(name)) for name in chromosomes}
        residuals = model.residuals_by_name(loci, loci_on)
        if any(left.are_spent for left in residuals.values()):
            raise InputError(f"The loci of --condition leave nothing of {design.trait} to explain. Use fewer.")
        return {name: left.values for name, left in residuals.items()}


def linkage_folder(options: ResampleOptions) -> Path | None:
    is_folder = isinstance(options.condition, Path) and options.condition.is_dir()
    return options.condition if options.by_chromosome and is_folder else None  # type: ignore[return-value]


def with_linkage_model(options: ResampleOptions, log: Log) -> ResampleOptions:
    """The options by which the traits are read: with the linkage run's fixed effects, and without its markers."""
    folder = linkage_folder(options)
    if folder is None:
        return options
    theirs = finished_record(folder, "forward")["options"]
    transform = theirs.get("transform")
    if options.transform not in (None, transform):
        raise InputError(f"{folder} was not run with --transform {options.transform}. Give both runs the same.")
    factors = tuple(dict.fromkeys(filter(None, [*options.factors, theirs["nest"], *theirs["factors"]])))
    covariates = tuple(dict.fromkeys([*options.covariates, *theirs["covariates"]]))
    if added := [name for name in (*factors, *covariates) if name not in (*options.factors, *options.covariates)]:
        log.say(f"Also fitted, as in {folder}: {some(added, 12)}.")
    if transform != options.transform:
        log.say(f"The traits have --transform {transform}, as in {folder}.")
    traits = options.trait or tuple(theirs["trait"])
    return replace(options, trait=traits, factors=factors, covariates=covariates, transform=transform, condition=None)


def read_backgrounds(study: Study[Traits], sections: Sequence[Section]) -> dict[str, Background]:
    """Each trait's, from the folder of a forward run or else from markers of the study's own genotypes."""
    traits = study.samples
    if statuses := list(filter(traits.choice.is_logistic, traits.names)):
        raise InputError(
            f"{statuses[0]} has two values, and so a logistic model, which has no residuals for --by-chromosome. "
            "Leave out --condition, or give --model linear."
        )
    folder = linkage_folder(study.job.options)
    if folder is None:
        return {trait: _of_own_markers(study, traits.model(trait).conditioned) for trait in traits.names}

    record = finished_record(folder, "forward")
    loci = finished_table(folder, "forward", MODEL, ("trait", "index", "chrom")).drop_duplicates()
    if absent := [trait for trait in traits.names if as_text(trait) not in set(loci["trait"])]:
        raise InputError(f"--condition: {folder} has no model for {some(absent)}. Run `plm forward` for the trait.")
    loci = loci[loci["index"] != "NA"].astype({"index": int}).sort_values("index")
    if (loci["chrom"] == "NA").any():
        raise InputError(f"--by-chromosome needs the chromosome of each marker of {folder}. Give that run --map.")
    _check_names_match(set(map(as_name, loci["chrom"])), sections, study, folder)

    backgrounds = {}
    with _open_linkage_store(folder, record) as linkage:
        places = _places_among(study.store.samples, linkage.samples, folder, study.job.log)
        for design in traits.designs:
            _check_all_are_there(design, places, study.store.samples, folder)
            of_trait = loci[loci["trait"] == as_text(design.trait)]
            indices = of_trait["index"].to_numpy() - 1
            rows = linkage.coding.pack(read_codes(linkage, indices)[:, places])
            held = HeldRows(linkage.coding, len(places), indices, _padded(rows, linkage, len(places)))
            backgrounds[design.trait] = Background(
                held, list(map(as_name, of_trait["chrom"])), record["options"]["nest"]
            )
    return backgrounds


def _of_own_markers(study: Study[Traits], conditioned: list[int]) -> Background:
    store = study.store
    indices = np.array(sorted(conditioned), np.int64)
    markers = store.markers(indices)
    if study.map:
        study.map.place(markers)
    return Background(HeldRows(store.coding, store.n_samples, indices, read_rows(store, indices)), markers.chrom, None)


def _check_names_match(theirs: set[str], sections: Sequence[Section], study: Study[Traits], folder: Path) -> None:
    """Under another name, a chromosome's own loci would be taken out of its residuals."""
    ours = [section.chromosome for section in sections if section.chromosome]
    in_both = set(map(chromosome_key, theirs)) & set(map(chromosome_key, ours))
    if theirs and not in_both and not study.job.options.chrom:
        raise InputError(
            f"The loci of {folder} are on {some(sorted(theirs))}, and these genotypes have {some(ours)}. Name the "
            "chromosomes alike with --map. If they really are other chromosomes, name these with --chrom."
        )


def _padded(rows: np.ndarray, linkage: Store, n_samples: int) -> np.ndarray:
    return np.pad(rows, ((0, 0), (0, pitch(linkage.coding, n_samples) - rows.shape[1])))


def _open_linkage_store(folder: Path, record: dict[str, Any]) -> Store:
    """The run's own conversion, or the store that it was given. That may have moved along with the folder."""
    if CONVERTED in record["files"]:
        return Store(folder / CONVERTED, expand=True)
    genotypes = next(file for file in record["inputs"] if file["option"] == "genotypes")
    recorded = Path(genotypes["path"])
    for path in recorded, folder / os.path.relpath(recorded, record["options"]["out"]):
        if path.is_file() and is_store(path):
            with Store(path) as store:
                is_same = store.checksum == genotypes["checksum"]
            if is_same:
                return Store(path, expand=True)
    raise InputError(
        f"--condition: the genotypes of {folder} were {recorded}, which is missing or has changed. "
        "Put it back, or repeat that run."
    )


def _places_among(ours: Samples, theirs: Samples, folder: Path, log: Log) -> np.ndarray:
    """Each of our samples' place among theirs, or -1."""
    place_of_label = {label: place for place, label in enumerate(theirs.labels)}
    places = np.array([place_of_label.get(label, -1) for label in ours.labels])
    join_rewritten(places, ours, theirs, f"--condition {folder}", log)
    return places


def _check_all_are_there(design: Design, places: np.ndarray, samples: Samples, folder: Path) -> None:
    absent = np.array(samples.labels, object)[design.analysed & (places < 0)]
    if len(absent):
        raise InputError(
            f"--condition: the genotypes of {folder} lack {count(len(absent), 'sample')} of {design.trait}: "
            f"{some(absent)}. Leave those out with --remove."
        )
