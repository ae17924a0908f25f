"""Each command's help, and the page of options that is made from the same declarations."""

import re
import shlex

import pytest
from click.testing import CliRunner

from plm_cluster import options
from plm_cluster.cli.commands import plm
from plm_cluster.cli.guides import GUIDES
from plm_cluster.cli.parameters import values
from plm_cluster.options.base import flag

from . import options_page

WITH_OPTIONS = [name for name, options_type in options.COMMANDS.items() if options_type.declared()]


def test_the_page_of_options_is_current():
    assert options_page.PATH.read_text() == options_page.page(), "Run `make options`."


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_the_example_is_a_valid_command(name):
    context = plm.get_command(None, name).make_context(name, shlex.split(GUIDES[name].example))
    assert options.COMMANDS[name].of(values(context.params)).record()


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_the_help_has_the_example_and_then_each_option_once(name):
    before, after = CliRunner().invoke(plm, [name, "--help"]).output.split(f"  plm {name} {GUIDES[name].example}\n")
    listed = re.findall(r"(?m)^  (?:-\w+, )*(--[\w-]+)", after)
    declared = [flag(key) for key, option in options.COMMANDS[name].declared().items() if not option.positional]
    assert before.endswith("Example:\n") and sorted(listed) == sorted(declared)


def test_the_common_options_come_first():
    text = CliRunner().invoke(plm, ["forward", "--help"]).output
    assert re.findall(r"(?m)^(\w.*):$", text)[:3] == ["Example", "Common options", "More options"]
    assert re.findall(r"(?m)^  (?:-o, )?(--[\w-]+)", text)[:3] == ["--pheno", "--out", "--trait"]
