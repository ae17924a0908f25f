"""What makes two jobs parts or starts of one run: the command, the contents of its inputs, its scientific options."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ..options import SplitOptions


class InputFile(TypedDict):
    """An entry of `inputs` in run.json."""

    option: str
    path: str | None  # None for an array
    checksum: str | None


def input_file(option: str, path: Path | None, checksum: str | None) -> InputFile:
    return InputFile(option=option, path=str(path.absolute()) if path else None, checksum=checksum)


@dataclass(frozen=True)
class Inputs:
    files: list[InputFile]
    checksums: dict[str, str]  # as in `Identity`


@dataclass(frozen=True)
class Identity:
    command: str
    options: SplitOptions
    # By option. The genotypes have that of their store and that of the files it came from, as far as those are known.
    checksums: Mapping[str, str]

    def header(self) -> dict[str, Any]:
        return {"command": self.command, "options": self.options.record(), "checksums": dict(self.checksums)}

    def difference(self, header: Mapping[str, Any]) -> str:
        """How this run differs from a saved one, if it does."""
        if header.get("command") != self.command:
            return f"it is of `plm {header.get('command')}`"
        values = self.options.record()
        recorded = self.options.as_recorded(header["options"])
        differences = []
        for name, option in self.options.declared().items():
            label = option.label(name)
            before = recorded.get(name)
            now = values[name]
            if name in self.checksums and name in header["checksums"]:
                if not _is_same(self.checksums[name].split(), header["checksums"][name].split(), now, before):
                    where = f" {now}" if isinstance(now, str) else ""
                    how = f"differs from {before}" if isinstance(before, str) and before != now else "has changed"
                    differences.append(f"{label}{where} {how}")
            elif name == "plain" and before != now:
                differences.append("it is plain, and so needs --plain" if before else "it was begun without --plain")
            elif option.scientific and _shown(before) != _shown(now):
                differences.append(f"{label} was {_cut(_shown(before))}, and is now {_cut(_shown(now))}")
        return "; ".join(differences)


def _is_same(ours: list[str], theirs: list[str], path: Any, their_path: Any) -> bool:
    """Whether two inputs share a checksum. A store that `submit` has still to make has none, but is named for one."""
    return bool({*ours} & {*theirs}) if ours else Path(path).name == Path(their_path).name


def _shown(value: Any) -> str:
    return "not given" if value is None or value in ([], ()) else json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:100]}..."
