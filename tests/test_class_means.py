"""What the report's figures make of small genotype classes, and of flags that lie close together."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from plm_cluster.reporting.class_means import half_widths
from plm_cluster.reporting.drawing import one_plot
from plm_cluster.reporting.genome_axis import GenomeAxis
from plm_cluster.reporting.manhattan import _flag_selected


def test_a_class_of_one_has_the_widest_bar():
    widths = half_widths(np.array([400.0, 1, 2, 100]), np.array([2, np.nan, 0.001, 2.2]))
    assert widths.argsort().tolist() == [0, 3, 2, 1]
    assert widths[0] == pytest.approx(stats.t.ppf(0.975, 399) * 2 / 20, rel=1e-3)


def test_flags_at_one_place_keep_their_numbers():
    ends = pd.DataFrame({"index": [1, 1000], "chrom": "1", "pos": [1, 1000]})
    places = [1000, 999, 500, 998, 1, 501]
    selected = pd.DataFrame({"index": places, "chrom": "1", "pos": places, "step": range(1, 7)})
    _, axes = one_plot(height=2)
    _flag_selected(axes, GenomeAxis(ends, selected), selected)
    assert [text.get_text() for text in axes.texts] == ["5", "3", "6", "4", "2", "1"]
    shares = np.array([text.get_position()[0] for text in axes.texts])
    assert np.diff(shares).min() > 0.019 and shares.min() >= 0 and shares.max() <= 1 + 1e-12
