"""The manual as a site: `sphinx-build -W -c docs . build/site`. It needs no network, to build or to read."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("_site")))

project = html_title = "agent_workflows"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton", "navigation", "reference_pages"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "samples/**.md", "tests/parity/README.md"]
exclude_patterns = [".*", "build", "**/node_modules"]  # not even searched

html_theme = "furo"
html_static_path = ["_site/wide.css"]
html_css_files = ["wide.css"]
html_copy_source = html_show_copyright = False
myst_heading_anchors = 4
smartquotes = False

default_role = "py:obj"  # a name in backticks in a docstring becomes a link, if it is public
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
add_module_names = False
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries = False  # every page would copy them all for its menu, which takes a third of the time
