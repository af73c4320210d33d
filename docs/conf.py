"""Sphinx's settings for `make docs`: the manual, and a reference made from the docstrings."""

import re

import rbmkit

project, release = "rbmkit", rbmkit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", f"rbmkit {release}"
html_show_copyright = html_show_sourcelink = False
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
myst_heading_anchors = 3

autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_typehints = "none"
default_role = "literal"
napoleon_use_param = napoleon_use_rtype = False

_SECTION = re.compile(r"(Parameters|Attributes)\n-+\n(.*?)(?=\n\n|\Z)", re.DOTALL)
_BARS = re.compile(r"``.*?``|\|")


def _as_numpydoc(app, what, name, thing, options, lines):
    """Ours say `name : meaning` where numpydoc has a type, and use bars as the maths does."""

    def described(section):
        entries = re.sub(r"(?m)^(\S.*?) : ", r"\1\n    ", section[2])
        return f"Parameters\n----------\n{entries}"

    text = _SECTION.sub(described, "\n".join(lines))
    lines[:] = _BARS.sub(lambda found: r"\|" if found[0] == "|" else found[0], text).split("\n")


def _is_anothers(app, what, name, thing, skip, options):
    """Members that come from scikit-learn, torch or Python are described in their own manuals."""
    home = getattr(getattr(thing, "fget", thing), "__module__", None) or ""
    is_ours = home.startswith("rbmkit") and not re.fullmatch(r"set_\w+_request", name)
    return skip or (what != "module" and not is_ours)


def setup(app):
    app.connect("autodoc-process-docstring", _as_numpydoc, priority=400)  # Before Napoleon.
    app.connect("autodoc-skip-member", _is_anothers)
