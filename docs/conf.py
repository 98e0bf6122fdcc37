from docutils.utils import get_source_line

from sk_tempered import __version__

project = "sk_tempered"
release = __version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

templates_path = ["_templates"]
autodoc_typehints = "none"
numpydoc_show_class_members = False
default_role = "literal"

html_theme = "furo"
html_show_copyright = False


def unlink_scikit_learn(app, environment, reference, text):
    """Show as plain text what inherited docstrings link to in scikit-learn's manual."""
    source, _ = get_source_line(reference)
    return text if "docstring of sklearn." in (source or "") else None


def setup(app):
    app.connect("missing-reference", unlink_scikit_learn)
