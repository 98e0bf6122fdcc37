"""The code in the README, the docs and the examples runs, and the benchmarks import."""

import ast
import pkgutil
import re
import runpy
import symtable
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sk_tempered

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_page_runs(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        exec(compile(padding + block[1], page, "exec"), names)
    assert "sk_tempered" in "".join(BLOCK.findall(text))


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/[!_]*.py")), ids=lambda script: script.stem
)
def test_example_runs_quickly(script, tmp_path, monkeypatch, capsys):
    plots = re.search("--output|from _cli", script.read_text("utf-8"))
    options = ["--quick", "--output", str(tmp_path)] if plots else ["--quick"]
    monkeypatch.setattr(sys, "argv", [str(script), *options])
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script), run_name="__main__")
    assert not re.search(r"\bnan\b", output := capsys.readouterr().out)
    assert list(tmp_path.glob("*.png")) if plots else output


def test_the_reference_lists_every_public_name():
    from sk_tempered import datasets, plot, saem, theory

    listed = set(re.findall(r"\w+", (ROOT / "docs" / "api.rst").read_text("utf-8")))
    for module in sk_tempered, datasets, plot, saem, theory:
        assert set(module.__all__) - listed <= {"__version__"}


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda script: script.stem
)
def test_benchmarks_import_names_that_exist(script):
    """They need peers that the tests lack, so they are read and not run."""
    for node in ast.walk(ast.parse(script.read_bytes())):
        module = node.module if isinstance(node, ast.ImportFrom) else ""
        if module.startswith("sk_tempered"):
            for alias in node.names:
                pkgutil.resolve_name(f"{module}.{alias.name}")
        elif module.startswith("benchmarks."):
            source = (ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")
            defined = symtable.symtable(source, module, "exec").get_identifiers()
            assert {alias.name for alias in node.names} <= set(defined)
