"""What `--kinship auto` found, as checkpoints, parts and run.json store it, and as the log and the report word it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

SPARSE_MARKERS = 500  # a store with fewer is a sparse panel
CUT = 1.1  # the S from which samples count as related
FAMILY_CUT = 1.4  # in a family design, where a mixed model costs much power
SPARSE_CUT = 1.5  # in a sparse panel, whose S is less sure
_KINDS_OF_STUDY = {CUT: "a study", FAMILY_CUT: "a family design", SPARSE_CUT: "a sparse panel"}

Reason = Literal["structure", "nest", "projected", "few_markers", "one_chromosome"]
_UNJUDGED: dict[Reason, str] = {
    "nest": "--nest fits the families",
    "projected": "a projected store holds families, which --factors fits",
    "few_markers": "relatedness cannot be judged from so few markers, or on so few chromosomes",
    "one_chromosome": "relatedness cannot be judged without common markers on several chromosomes",
}


class Judgement(TypedDict):
    """Of some traits' samples. The last four fields are there if the reason is "structure"."""

    traits: list[str]
    is_related: bool
    reason: Reason
    n: NotRequired[int]  # the samples that were judged
    structure: NotRequired[float]  # the S of `methods.structure`
    cut: NotRequired[float]
    factor_share: NotRequired[float]


def by_outcome(judgements: Sequence[Judgement]) -> list[list[Judgement]]:
    """In lists that each came to the same end, by the same rule."""
    alike = defaultdict(list)
    for judgement in judgements:
        alike[judgement["is_related"], judgement["reason"], judgement.get("cut")].append(judgement)
    return list(alike.values())


def traits_of(judgements: Sequence[Judgement]) -> list[str]:
    return [trait for judgement in judgements for trait in judgement["traits"]]


def evidence(alike: Sequence[Judgement]) -> str:
    """A clause on some judgements that had the same outcome."""
    first = alike[0]
    if first["reason"] != "structure":
        return _UNJUDGED[first["reason"]]
    values = sorted({judgement["structure"] for judgement in alike})
    shown = f"{values[0]:.2f}" if len(values) == 1 else f"{values[0]:.2f} to {values[-1]:.2f}"
    return f"the structure S is {shown}, and {_KINDS_OF_STUDY[first['cut']]} needs a kinship from S = {first['cut']}"
