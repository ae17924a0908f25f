"""A trait of cases and controls: which of its two values is which."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, count, quoted, some
from ..formats import text
from ..models.design import Classes
from ..options.analyses import StatusOptions

_CASES = "case cases affected aff disease diseased sick patient patients yes true positive pos present +"
_CONTROLS = "control controls ctrl ctl unaffected unaff healthy normal no false negative neg absent none -"
_HINTS = dict.fromkeys(_CASES.split(), 1) | dict.fromkeys(_CONTROLS.split(), -1)
_INITIALS: dict[tuple[str, ...], list[int]] = {("a", "u"): [1, -1], ("f", "t"): [-1, 1], ("n", "y"): [-1, 1]}


@dataclass(frozen=True)
class Status:
    is_required: bool  # if not, a trait with more than two numbers is taken as it is
    case: str | None
    reads_numbers: bool = True  # if not, so is one with two, unless `case` names one of them
    if_quantitative: str = "use --test linear, or hsic without --case"
    as_numbers: bool = False  # whether words that name a status only become 1 and 0, for a test that takes numbers

    @classmethod
    def of(cls, options: StatusOptions) -> "Status":
        """For the commands that have --model."""
        return cls(options.model == "logistic", options.case, options.may_be_logistic, "leave out --model and --case")

    def read(
        self, trait: str, values: np.ndarray, words: list[str] | None, where: Callable[[int], str]
    ) -> tuple[np.ndarray, Classes | None]:
        """Give the values as 1 for a case and 0 for a control, with what those were called.

        `values` are two or more numbers, or places among `words`. `where` describes a sample's cell.
        """
        if not (self.is_required or words or self.case or (self.reads_numbers and _has_two_values(values))):
            return values, None
        distinct, sizes = np.unique(values, return_counts=True)
        names = [words[int(value)] if words else f"{value:.12g}" for value in distinct]
        if len(names) > 2:
            with_rarest = int(np.argmax(values == distinct[sizes.argmin()]))
            raise InputError(f"{where(with_rarest)}. {self._too_many(trait, names)}")
        hints = _hints(names) if words else [0, 1]
        if self.as_numbers and hints[0] == hints[1]:
            raise InputError(
                f"{trait} is {some(names)}, and this test takes numbers. Write them as 0 and 1, or give --test "
                "logistic."
            )
        if self.case is not None:
            hints = [_same(name, self.case) for name in names]
            if not any(hints):
                raise InputError(f"--case is {quoted(self.case)}, but the values of {trait} are {some(names)}.")
        case = int(hints[1] >= hints[0])
        classes = Classes(control=names[1 - case], case=names[case], is_guess=hints[0] == hints[1])
        return (values == distinct[case]).astype(float), None if self.as_numbers else classes

    def _too_many(self, trait: str, names: list[str]) -> str:
        problem = f"{trait} has {count(len(names), 'value')} ({some(names)}), and cases and controls need two."
        if names == ["0", "1", "2"]:
            return f"{problem} If 0 is missing, as in PLINK, add --missing-value=0, which holds for covariates too."
        if len(names) > 10:
            return f"{problem} For a quantitative trait {self.if_quantitative}."
        return f"{problem} Correct it, write NA, or name your mark for a missing one with --missing-value."


def names_a_status(words: list[str]) -> bool:
    return any(_hints(words))


def _has_two_values(values: np.ndarray) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _hints(words: list[str]) -> list[int]:
    """For each word, 1 if it suggests a case, -1 if it suggests a control, and otherwise 0."""
    keys = tuple(word.casefold() for word in words)
    return _INITIALS.get(keys) or [_HINTS.get(key, 0) for key in keys]


def _same(name: str, given: str) -> bool:
    """Python's True and False come from a data frame as 1 and 0."""
    key = text.plain(given).casefold()
    number = text.number(name)
    given_number = {"true": 1, "false": 0}.get(key, text.number(key))
    return key == name.casefold() or (number is not None and number == given_number)
