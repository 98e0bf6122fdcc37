"""Imports go one way. Those inside functions or under TYPE_CHECKING count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "sk_tempered"

#: From the bottom up. A part may import itself and the layers below, and not its peers.
#: "shared" is every top-level module that is not named here.
LAYERS = {
    "": (
        "shared | glm saem completion metrics datasets | imputation theory "
        "| plot _arviz"
    ),
    "glm": (
        "_data _hyperparameters | _likelihoods _gaussian | _priors | _elbo "
        "| _setup _estimates | _result | _inference | _engines | _fit _predict "
        "| _screening | _estimators"
    ),
    "saem": "_mcmc | _engine | _logistic _nonlinear",
    "completion": "_data | _solver | _base | _recommender",
}
FAMILIES = {"glm", "saem", "completion", "imputation"}
TOOLS = {"theory", "plot", "metrics", "datasets", "_arviz"}


def _name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


TREES = {
    re.sub(r"\.?__init__$", "", _name(path)): ast.parse(path.read_text("utf-8"))
    for path in ROOT.rglob("*.py")
}


def _imported(tree):
    """Yield the package's modules that a tree imports; "" is the package itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, name = (prefix + alias.name).partition(".")
                if package == ROOT.name:
                    yield name if name in TREES else name.rpartition(".")[0]


IMPORTS = {module: set(_imported(tree)) for module, tree in TREES.items()}
EDGES = [(module, other) for module, others in IMPORTS.items() for other in others]


def top(module):
    return module.partition(".")[0]


def test_imports_inside_functions_are_seen():
    assert ("glm._data.reading", "glm._data.dask") in EDGES


def test_there_is_no_cycle():
    TopologicalSorter(IMPORTS).prepare()  # raises a CycleError that lists the modules


@pytest.mark.parametrize("package", LAYERS)
def test_layers_import_only_downward(package):
    layers = LAYERS[package].split("|")
    level = {part: k for k, layer in enumerate(layers) for part in layer.split()}

    def part(module):
        if not package:
            return top(module) if top(module) in level else "shared"
        return module.split(".")[1]

    def is_inside(module):
        return module.startswith(f"{package}.") if package else bool(module)

    assert {part(module) for module in TREES if is_inside(module)} == set(level)
    assert not [
        (module, other)
        for module, other in EDGES
        if is_inside(module) and is_inside(other) and part(module) != part(other)
        if level[part(other)] >= level[part(module)]
    ]


def test_kernels_import_nothing_but_types():
    used = {top(other) for module, other in EDGES if top(module) == "_kernels"}
    assert used == {"_kernels", "_typing"}


def test_no_private_module_is_imported_from_outside_its_package():
    assert not [
        (module, other)
        for module, other in EDGES
        if top(other) in FAMILIES | TOOLS
        and "._" in other
        and top(module) != top(other)
        and (top(module), top(other)) != ("imputation", "completion")  # its solver
    ]


@pytest.mark.parametrize("tool", sorted(TOOLS))
def test_tools_read_no_private_attribute_but_their_own(tool):
    trees = [tree for module, tree in TREES.items() if top(module) == tool]
    own, read = {"_replace", "_asdict"}, set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.FunctionDef(name=name) | ast.Attribute(attr=name, ctx=ast.Store()):
                own.add(name)
            case ast.Attribute(attr=name):
                read.add(name)
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                read.add(name)
    assert not {name for name in read - own if re.match("_[a-z]", name)}
