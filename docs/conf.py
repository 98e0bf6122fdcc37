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
