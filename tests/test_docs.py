"""Run the manual: every example, and each page's Python blocks from top to bottom."""

import inspect
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sknest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SHAPS_OWN = "ignore::PendingDeprecationWarning:shap.plots.colors._colors"  # When it is imported.
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("benchmarks/*.md"))]


def name(path):
    return path.relative_to(ROOT).as_posix()


def code_of(page):
    """Return the blocks with the prose blanked out, so that a traceback gives the page's lines."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n"))
        code += textwrap.dedent(block[2])
    return code


def run(script, folder):
    """Run it as a user would, in a process of its own. A warning is a failure."""
    command = [sys.executable, "-W", "error", "-W", SHAPS_OWN, script]
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("script", sorted(DOCS.glob("examples/*.py")), ids=name)
def test_an_example_runs(script, tmp_path):
    run(script, tmp_path)


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(code_of(page), encoding="utf-8")
    run(script, tmp_path)


def public_names(module):
    for each in module.__all__:
        if inspect.ismodule(value := getattr(module, each)):
            yield from public_names(value)
        else:
            yield f"{module.__name__}.{each}"


def test_the_reference_lists_exactly_the_public_names():
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    listed = {
        f"{module}.{each}"
        for module, body in re.findall(r"currentmodule:: (\S+)(.*?)```", text, re.DOTALL)
        for each in re.findall(r"^   (\w+)$", body, re.MULTILINE)
    }
    assert listed == set(public_names(sknest))
