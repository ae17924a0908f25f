"""Real maize and mouse data, against R."""

import json

import pytest

import plm_cluster

from .helpers import R_CASES, check_r_case, read_store, read_table


def test_every_forward_case_is_listed(data):
    cases = json.loads((data / "cases.json").read_text())
    assert sorted(case["name"] for case in cases if case["analysis"] == "forward") == sorted(R_CASES)


@pytest.mark.parametrize("name", R_CASES)
def test_forward_equals_r(data, name, mode):
    assert check_r_case(data, name, mode=mode).run["ranks"][0]["mode"] == mode


def test_hapmap_alleles_come_from_the_calls(data, tmp_path):
    store = plm_cluster.convert(data / "maize/mdp_genotype.hmp.txt.gz", out=tmp_path / "maize.h5", quiet=True)
    expected = read_table(data / "maize/expected/hapmap_allele_exceptions.tsv")
    markers = read_store(store)[1].set_index("name").loc[expected["marker"]]
    assert markers["effect_allele"].tolist() == expected["counted"].tolist()
    assert markers["other_allele"].tolist() == expected["other"].tolist()


def test_row_numbers_are_not_ids(data, tmp_path):
    plain, numbered = (
        read_store(plm_cluster.convert(data / f"maize/{name}.txt.gz", out=tmp_path / f"{name}.h5", quiet=True))[0]
        for name in ("mdp_numeric", "mdp_numeric_rownumbers")
    )
    assert numbered.loc[plain.index].equals(plain)
