"""The checksums by which a run's inputs are known."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from .. import conversion
from ..files import checksum
from ..formats.filesets import genotype_files
from ..formats.frames import as_frame
from ..formats.kinship import KINSHIP
from ..options import CommonOptions, SampleOptions, kinds
from ..options.base import paths_in
from ..options.kinds import DATA, LIST
from ..results import finished_record
from ..run.identity import Inputs, input_file
from ..run.parts_folder import PartsFolder
from ..store import Store, is_store
from .known_effects import EFFECTS, no_effects
from .named import MODEL

# For an option that names an earlier run: its command, and the file that counts.
_FOLDERS = {"condition": ("forward", MODEL), "kinship": ("kinship", KINSHIP), "effects": ("predict", EFFECTS)}


def input_checksums(options: SampleOptions, genotypes: str) -> dict[str, str]:
    """Each input's checksum, by its option. An input that is no file gets one only if the run has a folder."""
    found = {"genotypes": genotypes} | {name: checksum(path) for name, path in input_files(options).items()}
    for name, option in options.declared().items():
        value = getattr(options, name)
        is_in_memory = isinstance(value, tuple) or hasattr(value, "shape")
        if option.kind in (DATA, LIST, kinds.KINSHIP) and name not in found and is_in_memory and options.out:
            found[name] = _memory_checksums(value, options.out)
    return found


def known_checksums(options: CommonOptions) -> dict[str, str]:
    """The same checksums, as far as they can be had without converting the genotypes."""
    if not isinstance(options, SampleOptions):
        return plain_inputs(options).checksums
    path = options.genotypes
    if not isinstance(path, Path) or not any(map(Path.exists, genotype_files(path))):
        return input_checksums(options, "")
    if not is_store(path):
        return input_checksums(options, files_checksum(conversion.file_checksums(path)))
    with Store(path) as store:
        return input_checksums(options, store.checksum)


def input_files(options: SampleOptions) -> dict[str, Path]:
    """The inputs beside the genotypes, by their options. An earlier run's folder is known by one of its files."""
    files = {}
    for name, option in options.declared().items():
        path = getattr(options, name)
        if not isinstance(path, Path) or not option.scientific or name == "genotypes":
            continue
        if name in _FOLDERS and path.is_dir():
            command, file_name = _FOLDERS[name]
            if file_name not in finished_record(path, command)["files"] and name == "effects":
                raise no_effects(path)
            path = path / file_name
        files[name] = path
    return files


def _memory_checksums(data: Any, out: Path) -> str:
    """A table's text may take minutes and gigabytes to make, but work that 0.1.0 saved is known only by that."""
    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray):
        return _text_checksum(_as_text(data))
    of_values = _table_checksum(data)
    return f"{of_values} {_text_checksum(_as_text(data))}" if PartsFolder(out).has_work_of("0.1.0") else of_values


def _table_checksum(table: Any) -> str:
    """Of the labels and the values. Numbers are taken as their bytes, and are never made text."""
    frame = as_frame(table, "A table")
    digest = xxhash.xxh3_64(ascii([frame.index.names, frame.index.tolist(), frame.columns.tolist()]).encode())
    for _, column in frame.items():
        if column.dtype.kind == "f":
            values = column.to_numpy(np.float64, na_value=np.nan)
            digest.update(np.where(np.isnan(values), np.nan, values).tobytes())  # NaN has many forms
        elif column.dtype.kind in "iu" and not column.hasnans:
            digest.update(column.to_numpy(np.int64).tobytes())
        else:
            digest.update(ascii(column.tolist()).encode())
    return digest.hexdigest()


def _as_text(data: Any) -> str:
    """A list of names, whose order does not matter; a series or a data frame; or an array."""
    if isinstance(data, tuple):
        return json.dumps(sorted(set(data)))
    return data.to_csv() if isinstance(data, pd.Series | pd.DataFrame) else str(np.asarray(data).tolist())


def files_checksum(checksums: Mapping[Path, str], *more: object) -> str:
    return _text_checksum(json.dumps([*checksums.values(), *more]))


def _text_checksum(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))


def plain_inputs(options: CommonOptions, has_checksums: bool = True) -> Inputs:
    """Of a command that takes no genotypes. Checksums cost a reading, and count only beside a folder."""
    inputs = Inputs([], {})
    for name, option in options.declared().items():
        value = getattr(options, name)
        if not (option.kind.is_path and option.scientific) or value is None:
            continue
        files = [input_file(name, path, checksum(path) if has_checksums else None) for path in paths_in(value)]
        inputs.files.extend(files)
        if files:
            inputs.checksums[name] = _text_checksum(str([file["checksum"] for file in files]))
        elif hasattr(value, "shape"):
            inputs.checksums[name] = _table_checksum(value)
        else:
            inputs.checksums[name] = _text_checksum(_as_text(value))
    return inputs
