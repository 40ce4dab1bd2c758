"""The package's shape, as contributors and type checkers see it."""

import pkgutil
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
from mypy import api

import sparse_ad


def test_no_module_imports_itself_by_any_route():
    graph = grimp.build_graph("sparse_ad", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_few_modules_stand_loose():
    assert sum(not module.ispkg for module in pkgutil.iter_modules(sparse_ad.__path__)) < 10


def test_type_checkers_see_every_public_name(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent.parent)
    program = "import sparse_ad\n" + "\n".join(f"reveal_type(sparse_ad.{name})" for name in sparse_ad.__all__)
    report = api.run(["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "-c", program])[0]
    assert report.count('Revealed type is "def (') == len(sparse_ad.__all__), report
