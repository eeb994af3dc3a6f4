"""The shape of the source. import-linter checks its layers."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.support.commands import ROOT

PACKAGES = [path.parent.name for root in ("shared", "services") for path in (ROOT / root).glob("*/__init__.py")]


def test_no_modules_import_one_another_even_lazily():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) == len(graph.modules) > 300  # a cycle raises


def test_no_folder_has_over_16_modules():
    files = [path for root in ("shared", "services") for path in (ROOT / root).rglob("*.py") if path.stem != "__init__"]
    assert [folder for folder, count in Counter(path.parent for path in files).items() if count > 16] == []


def test_every_file_that_the_design_names_exists():
    named = re.findall(r"`((?:shardfit|trees|tests)[\w/]+\.py)`", (ROOT / "docs/design.md").read_text())
    roots = [ROOT, ROOT / "shared", ROOT / "services", ROOT / "shared/shardfit/learners"]
    assert len(named) > 25
    assert [name for name in named if not any((root / name).is_file() for root in roots)] == []
