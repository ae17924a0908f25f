"""What makes two jobs parts or starts of one run: the command, the contents of its inputs, its scientific options."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..options.base import Options


@dataclass(frozen=True)
class Identity:
    command: str
    options: Options
    checksums: Mapping[str, str | None]  # by option; None for an input that does not exist yet

    def header(self) -> dict[str, Any]:
        return {"command": self.command, "options": self.options.record(), "checksums": dict(self.checksums)}

    def difference(self, header: Mapping[str, Any]) -> str:
        """How this run differs from a saved one, if it does. An option that is newer than that had its default."""
        if header.get("command") != self.command:
            return f"it is of `plm {header.get('command')}`"
        now, found = self.options.record(), []
        for name, option in self.options.declared().items():
            label, before = option.label(name), header["options"].get(name, option.default)
            if name in self.checksums and name in header["checksums"]:
                if self.checksums[name] not in (None, header["checksums"][name]):
                    source = "has changed" if before == now[name] else f"differs from {before}"
                    found.append(f"{label} {now[name]} {source}")
            elif option.scientific and _shown(before) != _shown(now[name]):
                found.append(f"{label} was {_cut(_shown(before))}, and is now {_cut(_shown(now[name]))}")
        return "; ".join(found)


def _shown(value: Any) -> str:
    return "not given" if value is None or value in ([], ()) else json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:100]}..."
