"""Sphinx settings. The build needs no network."""

import structkit

project = "structkit"
release = structkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
toc_object_entries_show_parents = "hide"

default_role = "py:obj"
autodoc_default_options = {"members": True, "show-inheritance": True}
autodoc_member_order = "bysource"
# The docstrings give types and shapes.
autodoc_typehints = "none"
add_module_names = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False


def skip_scikit_learns_members(app, what, name, member, skip, options):
    """Their docstrings link into scikit-learn's own manual."""
    return (getattr(member, "__module__", None) or "").startswith("sklearn.") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learns_members)
