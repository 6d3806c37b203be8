"""The shape of the source. `lint-imports` checks the order of its layers."""

import ast
import graphlib
from collections import Counter

import grimp

from kit import ROOT

FOLDERS = {"casl_runtime": ROOT, "casl_training": ROOT / "training", "casl_ros": ROOT / "ros_nodes"}
SOURCES = [path for package, folder in FOLDERS.items() for path in (folder / package).rglob("*.py")]


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph(*FOLDERS, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_one_name_means_one_class():
    trees = (ast.parse(path.read_text()) for path in SOURCES)
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
