"""The sources keep to what docs/architecture.md says of them."""

import graphlib
import re
from collections import defaultdict

import pytest

from harness import BUILD, ROOT, execute


def test_folders_include_only_those_below_them():
    source = ROOT / "src"
    page = (ROOT / "docs" / "architecture.md").read_text()
    order = re.findall(r"^add_subdirectory\((.*)\)", (source / "CMakeLists.txt").read_text(), re.M)
    listed = re.findall(r"^\| `src/([\w/]+)` \|", page, re.M)
    assert listed == order[::-1]
    folders = {folder.split("/")[-1]: folder for folder in order} | {"api": "client"}
    allowed = {}
    for folder in order:
        build = (source / folder / "CMakeLists.txt").read_text()
        uses = [folders[name] for name in re.findall(r"\bnf_(\w+)", build.partition("SOURCES")[0])]
        assert set(uses) <= set(allowed), f"{folder} uses a folder above it"
        allowed[folder] = {folder}.union(*(allowed[each] for each in uses))
    allowed["tools/apps"] = {"tools/apps", "reduce", "util", "base"}  # and the public header
    allowed["agg/xdp/bpf"] = allowed["agg/xdp"] | {"agg/xdp/bpf"}
    for path in source.rglob("*.[ch]"):
        included = re.findall(r'^#include "([^"]+)/', path.read_text(), re.M)
        assert set(included) <= allowed[str(path.parent.relative_to(source))], path


def symbols_of(folder):
    """For each source file, the symbols that it defines, and those that it uses."""
    defined, used = defaultdict(set), defaultdict(set)
    listing = execute(["nm", "-APg", BUILD / "src" / folder / f"libnf_{folder}.a"]).stdout
    for file, name, kind in re.findall(r"\[(.*)\.o\]: (\S+) (\w)", listing):
        (used if kind == "U" else defined)[file].add(name)
    assert len(defined) > 5, listing
    return defined, used


@pytest.mark.parametrize("folder", ["session", "client", "channel"])
def test_no_calls_between_files_form_a_cycle(folder):
    defined, used = symbols_of(folder)
    callees = {
        file: {other for other in defined if defined[other] & used[file]} for file in defined
    }
    assert len(list(graphlib.TopologicalSorter(callees).static_order())) == len(defined)


@pytest.mark.parametrize("folder", ["session", "proto"])
def test_the_state_machines_do_no_io_and_read_no_clock(folder):
    world = (
        r"nf_now|nf_log\w*|nf_variable|nf_random_bytes|getenv|clock_\w+|time|\w*sleep|pthread_\w+"
    )
    world += r"|e?poll\w*|socket|connect|send\w*|recv\w*|f?open|f?read|f?write|f?printf|f?puts"
    _, used = symbols_of(folder)
    assert not [name for names in used.values() for name in names if re.fullmatch(world, name)]
