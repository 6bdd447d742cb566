"""Run the manual: every example, and each page's Python blocks from top to bottom."""

import inspect
import os
import re
import subprocess
import sys
import textwrap

import pytest

import sknest
from tests.processes import ROOT, run_script

DOCS = ROOT / "docs"
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
PAGES = sorted([*DOCS.glob("*.md"), *DOCS.glob("reference/*.md"), *DOCS.glob("benchmarks/*.md")])


def name(path):
    return path.relative_to(ROOT).as_posix()


def code_of(page):
    """Return the blocks with the prose blanked out, so that a traceback gives the page's lines."""
    text = page.read_text(encoding="utf-8")
    code = ""
    for block in BLOCK.finditer(text):
        n_lines_before = text.count("\n", 0, block.start(2))
        code += "\n" * (n_lines_before - code.count("\n"))
        code += textwrap.dedent(block[2])
    return code


def write_script(page, folder):
    script = folder / f"page_{page.stem}.py"
    script.write_text(code_of(page), encoding="utf-8")
    return script


def test_the_readme_runs_in_a_new_interpreter(tmp_path):
    """The other pages start with the libraries loaded, and would miss a warning from an import."""
    command = [sys.executable, "-W", "error", write_script(ROOT / "README.md", tmp_path)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("script", sorted(DOCS.glob("examples/*.py")), ids=name)
def test_an_example_runs(script, tmp_path):
    run_script(script, tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    run_script(write_script(page, tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert 1 == 2", "AssertionError"),
        ("import warnings; warnings.warn('old', DeprecationWarning)", "DeprecationWarning: old"),
    ],
)
def test_a_failure_names_the_page_and_its_line(statement, message, tmp_path):
    page = tmp_path / "broken.md"
    page.write_text(f"Some prose.\n\n```python\n{statement}\n```\n", encoding="utf-8")
    with pytest.raises(pytest.fail.Exception, match=f'(?s)page_broken.py", line 4.*{message}'):
        run_script(write_script(page, tmp_path), tmp_path)


def test_a_page_leaves_nothing_to_the_next(tmp_path):
    script = tmp_path / "untidy.py"
    script.write_text(
        "import sys, sklearn, matplotlib.pyplot as plt\n"
        "print(sklearn.get_config()['assume_finite'], plt.get_fignums(), 'left' in sys.modules)\n"
        "sklearn.set_config(assume_finite=True)\n"
        "plt.figure()\n"
        "sys.modules['left'] = sys\n"
    )
    for _ in range(2):
        assert "False [] False" in run_script(script, tmp_path)


def public_names(module):
    for attribute in module.__all__:
        value = getattr(module, attribute)
        if inspect.ismodule(value):
            yield from public_names(value)
        else:
            yield f"{module.__name__}.{attribute}"


def test_the_reference_lists_exactly_the_public_names():
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    listed = {
        f"{module}.{attribute}"
        for module, body in re.findall(r"currentmodule:: (\S+)(.*?)```", text, re.DOTALL)
        for attribute in re.findall(r"^   (\w+)$", body, re.MULTILINE)
    }
    assert listed == set(public_names(sknest))
