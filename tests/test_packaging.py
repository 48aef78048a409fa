"""The structure of the package."""

from graphlib import TopologicalSorter


def test_no_modules_import_each_other():
    import grimp

    graph = grimp.build_graph("speecheval", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # It raises on a cycle.
