"""A trait of cases and controls: which of its two values is which."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, count, quoted, some
from ..formats import text
from ..models.design import Classes

_CASES = "case cases affected aff disease diseased sick patient patients yes true positive pos present +"
_CONTROLS = "control controls ctrl ctl unaffected unaff healthy normal no false negative neg absent none -"
_HINTS = dict.fromkeys(_CASES.split(), 1) | dict.fromkeys(_CONTROLS.split(), -1)
_INITIALS: dict[tuple[str, ...], list[int]] = {("a", "u"): [1, -1], ("f", "t"): [-1, 1], ("n", "y"): [-1, 1]}


@dataclass(frozen=True)
class Status:
    is_required: bool  # if not, a trait with more than two numbers is taken as it is
    case: str | None

    def read(
        self, trait: str, values: np.ndarray, words: list[str] | None, where: Callable[[int], str]
    ) -> tuple[np.ndarray, Classes | None]:
        """`values` are two or more numbers, or places among `words`. `where` describes a sample's cell."""
        distinct, sizes = np.unique(values, return_counts=True)
        if len(distinct) > 2 and not (self.is_required or words or self.case):
            return values, None
        names = [words[int(value)] if words else f"{value:.12g}" for value in distinct]
        if len(names) > 2:
            raise InputError(
                f"{where(int(np.argmax(values == distinct[sizes.argmin()])))}. {self._too_many(trait, names)}"
            )
        hints = _hints(names) if words else [0, 1]
        if self.case is not None:
            hints = [_same(name, self.case) for name in names]
            if not any(hints):
                raise InputError(f"--case is {quoted(self.case)}, but the values of {trait} are {some(names)}.")
        case = int(hints[1] >= hints[0])
        return (values == distinct[case]).astype(float), Classes(names[1 - case], names[case], hints[0] == hints[1])

    def _too_many(self, trait: str, names: list[str]) -> str:
        problem = f"{trait} has {count(len(names), 'value')} ({some(names)}), and cases and controls need two."
        if names == ["0", "1", "2"]:
            return f"{problem} If 0 is missing, as in PLINK, add --missing-value=0."
        if len(names) > 10:
            return f"{problem} For a quantitative trait use --test linear, or hsic without --case."
        return f"{problem} Correct it, write NA, or name your mark for a missing one with --missing-value."


def names_a_status(words: list[str]) -> bool:
    return any(_hints(words))


def _hints(words: list[str]) -> list[int]:
    keys = tuple(word.casefold() for word in words)
    return _INITIALS.get(keys) or [_HINTS.get(key, 0) for key in keys]


def _same(name: str, given: str) -> bool:
    """Python's True and False come from a data frame as 1 and 0."""
    number, key = text.number(name), text.plain(given).casefold()
    return key == name.casefold() or (
        number is not None and number == {"true": 1, "false": 0}.get(key, text.number(key))
    )
