"""Entries that release 0.1.0 saved in another form, as today's entries.

It scanned up to 32 replicates of the logistic test of pairs together. Each replicate now has a scan and an entry of its
own. `methods.pairs.search.StageEntry` and `commands.pairs.screening.ScreenEntry` give the fields.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_BATCH = re.compile(r"replicates (\d+) to (\d+)")
_OF_TRAIT_ITSELF = "best", "folds", "outcomes"


def is_outdated(header: Mapping[str, Any], key: tuple[str, ...]) -> bool:
    is_logistic = header["command"] == "epistasis" and header["options"].get("test") == "logistic"
    return is_logistic and len(_replicates(key)) > 1


def migrated(key: tuple[str, ...], entry: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """The keys and entries that take the place of an outdated one."""
    trait, _, *within = key
    replicates = _replicates(key)
    for place, replicate in enumerate(replicates):
        new_key = trait, f"replicates {replicate} to {replicate}", *within
        if within:
            yield new_key, entry | {"cuts": [entry["cuts"][place]], "lists": [entry["lists"][place]]}
        else:
            yield new_key, _finished(entry, replicates, replicate)


def _finished(entry: dict[str, Any], replicates: range, replicate: int) -> dict[str, Any]:
    """Replicate 0 is the trait itself, which has no null score."""
    common = {"n_approximate": min(entry["n_approximate"], 1), "is_shallow": entry["is_shallow"]}
    if replicate == 0:
        return common | {name: entry[name] for name in _OF_TRAIT_ITSELF} | {"null_scores": []}
    first_permutation = max(replicates.start, 1)
    return common | {"null_scores": [entry["null_scores"][replicate - first_permutation]]}


def _replicates(key: tuple[str, ...]) -> range:
    match = _BATCH.fullmatch(key[1]) if len(key) > 1 else None
    return range(int(match[1]), int(match[2]) + 1) if match else range(0)
