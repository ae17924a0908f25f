"""Writes docs/options.md from the options' declarations: `make options`."""

import inspect
from pathlib import Path

from plm_cluster import options
from plm_cluster.cli.guides import GUIDES, is_required, shared_groups
from plm_cluster.cli.parameters import default_text, flags_of

PATH = Path(__file__).parents[1] / "docs/options.md"
OPENING = """\
<!-- `make options` writes this page from plm_cluster/options/ and tests/options_page.py. -->
# Options

`plm COMMAND --help` shows the same options, with the common ones first. In Python and in a config file, `--min-maf` is
`min_maf`. A list is written `A,B`, with double quotes around a name that holds a comma.

The groups that several commands share come first, and then each command's own options. `plm bench NAME --help` has
those of a benchmark.
"""
NOTES = {
    "Traits": "Each trait is analysed in its own complete samples, and an intercept is always fitted. A covariate or "
    "factor that is in both tables is taken from `--covariate-file`.",
    "Which markers": "Nothing is filtered by default. Frequencies and missing calls are counted among a trait's "
    "analysed samples, and heterozygotes among all the samples that are kept.",
    "Reading files": "A map replaces any places that the genotypes carry.",
    "Running": "None of these changes a result. A size's units are powers of 1024. A dry run filters the markers, and "
    "checks the map, only if the genotypes are a store.",
}


def page():
    parts = [OPENING, "## Shared options\n"]
    of_scan = options.ScanOptions.declared()
    for title, names in shared_groups(options.ScanOptions).items():
        parts.append(f"### {title}\n")
        parts += [f"{NOTES[title]}\n"] if title in NOTES else []
        parts.append(table({name: of_scan[name] for name in names}))
    parts.append("## Commands\n")
    for name in GUIDES:
        parts += section(name, options.COMMANDS[name], GUIDES[name].example)
    return "\n".join(parts)


def section(command, options_type, example):
    shared = shared_groups(options_type)
    in_shared = {name for names in shared.values() for name in names}
    particular = {name: option for name, option in options_type.declared().items() if name not in in_shared}
    parts = [f"### `{command}`\n", f"{inspect.getdoc(options_type)}\n", f"```sh\nplm {command} {example}\n```\n"]
    parts += [table(particular)] if particular else []
    if in_shared:
        groups = [group_text(title, names) for title, names in shared.items() if names]
        parts.append(f"It also takes these shared options: {'; '.join(groups)}.\n")
    return parts


def group_text(title, names):
    """A link to a group, with the options that a command takes or lacks, whichever are fewer."""
    link = f"[{title.lower()}](#{title.lower().replace(' ', '-')})"
    lacking = [name for name in shared_groups(options.ScanOptions)[title] if name not in names]
    if not lacking:
        return link
    word, listed = ("only", names) if len(names) <= len(lacking) else ("all but", lacking)
    return f"{link} ({word} {', '.join(f'`{flags_of(name)[-1]}`' for name in listed)})"


def table(declared):
    lines = ["| Option | Default | Meaning |", "| --- | --- | --- |"]
    for name, option in sorted(declared.items(), key=lambda item: not item[1].positional):
        flags = ", ".join([*option.aliases, *flags_of(name)])
        usage = name.upper() if option.positional else f"{flags} {option.kind.metavar}".strip()
        default = "Required" if is_required(option) else default_text(option)
        cells = f"`{usage}`", default, option.help
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(page())
