"""`--sex auto`: fit sex as a factor, if the store has a sex chromosome."""

from typing import TypedDict

import numpy as np

from ..errors import InputError
from ..formats.maps import MarkerMap
from ..genotypes import FEMALE, MALE, SEX_WORDS, UNKNOWN_SEX, sex_words
from ..log import Log
from ..models.design import Design
from ..options import EpistasisOptions
from ..run.choices import chosen_once
from ..run.job import Job
from ..store import Store
from .designs import Designs
from .sex_survey import Sexes, SexSurvey

SEX = "sex"  # the name of the factor, and of the choice
_NOTHING_LEFT = 1e-6  # of a sum of squares to which one sample adds about 1
_DEPENDENT = 3.84  # a chi-square with p = 0.05


class SexChoice(TypedDict):
    """As checkpoints, parts and run.json store it."""

    chrom: str
    is_inferred: bool  # from the heterozygotes, since the store gives no sexes
    male: int
    female: int
    unknown: int


def choose_sex(job: Job, store: Store, marker_map: MarkerMap | None, designs: Designs) -> None:
    """Collective. Add the factor to the designs, if the store has a sex chromosome and they do not fit sex already."""
    sexes = _find_sexes(job, store, marker_map)
    if sexes is None or _is_fitted(sexes, designs):
        return
    if not job.options.takes_factors:
        _check_harmless(job.options, sexes, designs)
        return
    _pass_over_sex_itself(job, sexes, designs)
    designs.add_factor(SEX, sex_words(sexes.codes.tolist()))
    _say(chosen_once(job, SEX, lambda: _choice(sexes)), job.log)


def _check_harmless(options: EpistasisOptions, sexes: Sexes, designs: Designs) -> None:
    """For a test that can fit no factor: stop if a trait depends on sex, and the sex chromosome is tested."""
    if options.chrom and sexes.chromosome not in options.chrom:
        return
    for design in designs:
        if _depends_on_sex(design, sexes):
            raise InputError(
                f"{design.trait} differs between the sexes, so chromosome {sexes.chromosome} would give false hits, "
                f"and --test {options.test} cannot fit sex. Use --test logistic, or choose the other chromosomes "
                "with --chrom. --sex none runs the test as it is."
            )


def _pass_over_sex_itself(job: Job, sexes: Sexes, designs: Designs) -> None:
    """The factor would leave nothing of such a trait."""
    for trait in [design.trait for design in designs if _is_sex(design, sexes)]:
        if trait in job.options.trait or len(designs.traits) == 1:
            raise InputError(
                f"The trait {trait} is the samples' sex, which is fitted as a factor since chromosome "
                f"{sexes.chromosome} is a sex chromosome. To map sex itself, add --sex none."
            )
        designs.pass_over(trait)
        job.log.say(f"Not taken as a trait, since it is the samples' sex: {trait}.")


def _find_sexes(job: Job, store: Store, marker_map: MarkerMap | None) -> Sexes | None:
    """Collective. It depends on the store and its map alone."""
    survey = SexSurvey(store, marker_map)
    if job.options.plain or job.options.sex == "none" or not survey.is_possible:
        return None
    return job.comm.on_root(survey.sexes)


def _is_fitted(sexes: Sexes, designs: Designs) -> bool:
    """By its name, by other terms that tell the sexes apart, or because only one sex is analysed."""
    if SEX in map(str.casefold, [*designs.factors, *designs.covariates]):
        return True
    usable = designs.of_usable_samples()
    is_male = sexes.codes[usable.analysed] == MALE
    is_female = sexes.codes[usable.analysed] == FEMALE
    rest_ss = usable.fit().project(np.array([is_male, is_female], np.float64)).rest_ss
    return bool(rest_ss.max() < _NOTHING_LEFT)


def _is_sex(design: Design, sexes: Sexes) -> bool:
    """Whether the trait has one value in each sex, and not the same one."""
    codes = sexes.codes[design.analysed]
    of_males = design.values[codes == MALE]
    of_females = design.values[codes == FEMALE]
    if not (len(of_males) and len(of_females)):
        return False
    return bool(np.ptp(of_males) == 0 and np.ptp(of_females) == 0 and of_males[0] != of_females[0])


def _depends_on_sex(design: Design, sexes: Sexes) -> bool:
    """By n r², a chi-square with 1 df, for the trait's correlation r with sex."""
    codes = sexes.codes[design.analysed]
    is_known = codes != UNKNOWN_SEX
    columns = np.array([design.values[is_known], codes[is_known]])
    if is_known.sum() < 2 or not np.ptp(columns, axis=1).all():
        return False
    return bool(is_known.sum() * np.corrcoef(columns)[0, 1] ** 2 > _DEPENDENT)


def _choice(sexes: Sexes) -> SexChoice:
    sizes = np.bincount(sexes.codes, minlength=len(SEX_WORDS)).tolist()
    return SexChoice(
        chrom=sexes.chromosome,
        is_inferred=sexes.is_inferred,
        male=sizes[MALE],
        female=sizes[FEMALE],
        unknown=sizes[UNKNOWN_SEX],
    )


def _say(choice: SexChoice, log: Log) -> None:
    source = "By that division" if choice["is_inferred"] else "In the genotypes' file"
    log.say(
        f"Sex is fitted as a factor, since one sex has almost no heterozygotes on chromosome {choice['chrom']}. "
        f"{source}, {choice['male']:,} samples are male, {choice['female']:,} female and {choice['unknown']:,} "
        "unknown. --sex none leaves it out."
    )
