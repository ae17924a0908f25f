"""The population of each `--design`."""

from ..options import SimulateOptions
from .populations import NamPopulation, PanelPopulation, Population
from .related import RelatedPopulation

_POPULATIONS: dict[str, type[Population]] = {
    "nam": NamPopulation,
    "panel": PanelPopulation,
    "related": RelatedPopulation,
}


def make_population(options: SimulateOptions) -> Population:
    return _POPULATIONS[options.design](options)
