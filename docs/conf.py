"""Sphinx's settings. The build reads nothing from the network."""

from docutils.utils import get_source_line

import sknest

project = "sknest"
release = sknest.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"  # The docstrings give the types, with shapes.
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"sknest {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["sknest.css"]
smartquotes = False  # It would curl the quotes in default="auto".


def unlink_scikit_learn(app, env, node, text):
    """Inherited docstrings point into scikit-learn's manual. Keep their words, without the link."""
    return text if "docstring of sklearn." in (get_source_line(node)[0] or "") else None


def setup(app):
    app.connect("missing-reference", unlink_scikit_learn)
