"""The manual's commands and examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from plm_cluster.cli.commands import plm

from .helpers import ROOT, launch, read_store, read_table

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(script):
    """With this Python's `plm`, whether or not it is installed."""
    given = launch("-m", "plm_cluster")
    script = re.sub(r"\bplm ", f"{' '.join(given['args'])} ", script)
    given["env"]["PYTHONPATH"] = f"{ROOT}:{given['env'].get('PYTHONPATH', '')}"
    done = subprocess.run(**given | {"args": ["bash", "-ec", script]}, capture_output=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout


def runs_shown(page):
    """Each command of a page's consoles, with the lines that are shown of its output."""
    for run in ("\n" + "".join(blocks(page, "console"))).split("\n$ ")[1:]:
        command, *shown = run.splitlines()
        yield command, {line for line in shown if line != "..."}


def test_the_readmes_run_gives_its_output(folder):
    command, shown = next(runs_shown("README.md"))
    assert shown and shown <= set(shell(command).splitlines())


@pytest.mark.slow
def test_the_guide_gives_its_output(folder, capsys):
    pages = re.findall(r"\((guide/\w+\.md)\)", (ROOT / "docs/index.md").read_text())
    assert len(pages) == len(list(ROOT.glob("docs/guide/*.md"))) > 0
    for page in pages:
        runs = list(runs_shown(f"docs/{page}"))
        assert runs, page
        for command, shown in runs:
            plm.main(shlex.split(command)[1:], "plm", standalone_mode=False)
            assert not shown - set("".join(capsys.readouterr()).splitlines()), command


@pytest.mark.slow
def test_the_tutorial(folder):
    assert shell("".join(blocks("docs/tutorial.md", "sh"))).endswith("study/report.html\n")
    assert read_table(folder / "study/forward/steps.tsv")["marker"][:2].tolist() == ["m43", "m1190"]
    assert read_table(folder / "study/pairs/loci.tsv").loc[0, ["marker1", "marker2"]].tolist() == ["m682", "m1027"]


@pytest.mark.slow
def test_the_nam_study(folder):
    assert shell("".join(blocks("docs/nam.md", "sh"))).endswith("study/report.html\n")
    truth = read_table(folder / "sim/truth.tsv").nlargest(1, "variance").iloc[0]
    assert read_table(folder / "study/rmip/rmip.tsv").set_index("marker")["rmip"][truth["marker"]] > 0.5


def test_the_python_examples(folder, sim):
    shutil.copy(sim / "genotypes.h5", "maize.h5")
    names = {}
    for example in (block for page in PAGES for block in blocks(page, "python")):
        exec(example, names)
    np.testing.assert_array_equal(names["first_marker"], read_store("maize.h5")[0]["m1"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text := page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert anchor in anchors, (target, anchor)
    for name, rest in re.findall(r"plm (\w+) ([^`|\n]*)", text.replace("\\\n", "")):
        command = plm.get_command(None, name)
        if command and name not in ("bench", "run", "submit"):
            known = {flag for parameter in command.params for flag in parameter.opts}
            assert set(re.findall(r"(?<!\S)--[\w-]+", rest)) <= known, (name, rest)
