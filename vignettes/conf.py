"""The manual: sphinx-build -W vignettes build/manual"""

from pathlib import PurePosixPath

from docutils import nodes
from sphinx.addnodes import pending_xref

import semiproj

project = "semiproj"
release = semiproj.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "pydata_sphinx_theme"
html_show_copyright = False
default_role = "py:obj"

autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_default_options = {
    "members": True,
    "inherited-members": "LikelihoodModel, Model, LikelihoodModelResults, Results, ResultsWrapper, "
    "Exception, BaseException",
}
napoleon_use_ivar = True

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
myst_enable_extensions = ["dollarmath"]


def link_pages(app, doctree):
    """Pages link to files, so that they can be read in a clone. Here those become pages."""
    for image in doctree.findall(nodes.image):
        image["uri"] = image["uri"].removeprefix("vignettes/")
    for link in list(doctree.findall(nodes.reference)):
        path = PurePosixPath(link.get("refuri", ""))
        if path.suffix in (".rst", ".ipynb"):
            target = {"refdomain": "std", "reftype": "doc", "reftarget": path.stem}
            text = nodes.inline("", link.astext())
            link.replace_self(pending_xref("", text, refexplicit=True, refwarn=True, **target))


def setup(app):
    app.connect("doctree-read", link_pages, priority=0)
