"""A finished run whose study is opened again: its options, its inputs, and its tables."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..files import reading
from ..formats.filesets import genotype_files
from ..options import RUNS, AnalysisOptions, ScanOptions
from ..options.base import flag
from ..options.loci import LociOptions, MovedInputs
from ..results import CONVERTED, check_unchanged, damaged_result, finished_record, named_traits
from ..run.identity import InputFile
from ..run.ownership import ANY_CONTENTS, has_stamp

COMMANDS = "scan", "forward", "resample", "epistasis"
_CHUNK_ROWS = 200_000


class EarlierRun:
    """The one that the options of `loci` name. `traits` has the record of each trait that those choose."""

    def __init__(self, options: LociOptions) -> None:
        self.folder = options.run
        self._given = {name: value for name in MovedInputs.declared() if (value := getattr(options, name)) is not None}
        self._options = options
        self.record = finished_record(self.folder, *COMMANDS)
        self.command: str = self.record["command"]
        known = self.record["traits"]
        wanted = named_traits(options.trait, list(known), self.folder) or known
        self.traits: dict[str, dict[str, Any]] = {trait: known[trait] for trait in wanted}
        stamp = self.record["checksums"].get(CONVERTED, ANY_CONTENTS)
        has_conversion = CONVERTED in self.record["files"] and has_stamp(self.folder / CONVERTED, [stamp])
        self._uses_conversion = has_conversion and "genotypes" not in self._given

    @property
    def strata(self) -> str | None:
        """The column within which the run permuted or drew its samples. It left out those that have no level there."""
        recorded = self.record["options"]
        return recorded.get("within") or recorded.get("permute_within")

    def analysis_options(self) -> AnalysisOptions:
        """The run's own, with its inputs where they are now. The markers of --condition come from its record."""
        options_type: Any = RUNS[self.command]
        values = options_type.as_recorded(self.record["options"])
        if self.command == "epistasis":
            options_type = ScanOptions
            values = self._as_scan(values)
        values |= {"trait": list(self.traits), "out": self._options.out, "part": None, "condition": None}
        values["plain"] |= self._options.plain
        if self._uses_conversion:
            values["genotypes"] = self.folder / CONVERTED
        if lacking := MovedInputs.not_files(values, self._given):
            name, kind = next(iter(lacking.items()))
            raise InputError(f"The run's {name} was a {kind} in Python. Give it again.")
        options = options_type.of(values | self._given)
        for name in MovedInputs.declared().keys() - self._given.keys():
            self._check_present(name, getattr(options, name))
        return options

    def check_inputs(self, files: list[InputFile]) -> None:
        """Refuse files that differ from the run's. Only a map that is given anew may, since no test depends on it."""
        for name in dict.fromkeys(file["option"] for file in files):
            if (name == "genotypes" and self._uses_conversion) or (name == "map" and name in self._given):
                continue
            ours = [file for file in files if file["option"] == name]
            recorded = {file["checksum"] for file in self.record["inputs"] if file["option"] == name}
            has_changed = any(file["checksum"] not in recorded for file in ours)
            if recorded and ours[0]["path"] and has_changed:
                raise InputError(
                    f"{ours[0]['path']} is not as the run in {self.folder} had it. "
                    f"Give that run's file with {flag(name)}, or repeat the run."
                )

    def rows(self, name: str, kinds: Mapping[str, type], is_wanted: Callable[[pd.DataFrame], Any]) -> pd.DataFrame:
        """Some rows of a table, with the column `trait` and those of the `kinds` that it has."""
        path = self.folder / name
        check_unchanged(path, self.record)
        kinds = {"trait": str, **kinds}
        missing = {column: ["NA"] for column, kind in kinds.items() if kind is float}
        how = {"usecols": kinds.__contains__, "dtype": kinds, "na_values": missing, "keep_default_na": False}
        try:
            with reading(path), pd.read_csv(path, sep="\t", chunksize=_CHUNK_ROWS, **how) as chunks:
                return pd.concat([chunk[is_wanted(chunk)] for chunk in chunks], ignore_index=True)
        except InputError:
            raise
        except ValueError:
            raise damaged_result(path) from None

    def _as_scan(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a scan that has the samples and the model of a run of pairs."""
        are_statuses = ["case" in record for record in self.traits.values()]
        model = "logistic" if all(are_statuses) else "auto" if any(are_statuses) else "linear"
        shared = {name: values[name] for name in AnalysisOptions.declared()}
        return shared | {"model": model, "case": values["case"]}

    def _check_present(self, name: str, value: Any) -> None:
        if not isinstance(value, Path):
            return
        if not any(map(Path.exists, genotype_files(value) if name == "genotypes" else [value])):
            raise InputError(f"The run read {value}, which is no longer there. Say where it is with {flag(name)}.")
