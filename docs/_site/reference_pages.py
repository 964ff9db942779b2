"""A Sphinx extension that writes a page of docstrings for each module in `reference.md`, and links its names there."""

import importlib
import inspect
import re
from pathlib import Path

from navigation import toctree
from sphinx.ext.napoleon import GoogleDocstring

SECTION = re.compile(r"^## `(?P<module>[\w.]+)`\n(?P<body>.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)
ROW = re.compile(r"^\| (?P<names>`[^|]*)\| (?P<topic>.*) \|$", re.MULTILINE)
NAME = re.compile(r"`(\w+)`")

PRIVATE_CONSTRUCTORS = {"Workflow", "Run", "StreamingRun", "CheckpointableRunBase", "DurableExecutionEnvironment"}

module_of = {}  # by public name
shown_aliases = set()


def write_pages(app):
    folder = Path(app.confdir, "api")
    folder.mkdir(exist_ok=True)
    sections = SECTION.findall(Path(app.confdir, "reference.md").read_text(encoding="utf-8"))
    module_of.update({name: module for module, _ in sections for name in importlib.import_module(module).__all__})
    for module, body in sections:
        lines = [module, "=" * len(module), "", f".. automodule:: {module}", ""]
        for names, topic in ROW.findall(body):
            heading = re.sub(r"\]\(.*?\)|[\[`]", "", topic).split(". ")[0]
            lines += [heading, "-" * len(heading), ""]
            for name in NAME.findall(names):
                lines += [*directive(name, getattr(importlib.import_module(module), name)), ""]
        (folder / f"{module}.rst").write_text("\n".join(lines), encoding="utf-8")


def directive(name, thing):
    if not inspect.isclass(thing):
        return [f".. auto{'function' if inspect.isfunction(thing) else 'data'}:: {name}"]
    # What a class has from a private base of ours is shown as its own. The other bases have their own entries.
    others = [base.__name__ for base in thing.__mro__[1:] if not is_private(base)]
    options = [":members:", ":undoc-members:", f":inherited-members: {', '.join(others)}"]
    if thing.__bases__ != (object,):
        options.append(":show-inheritance:")
    signature = "()" if name in PRIVATE_CONSTRUCTORS else ""
    return [f".. autoclass:: {name}{signature}", *(f"   {option}" for option in options)]


def is_private(cls):
    return cls.__module__.startswith("agent_workflows") and cls.__name__ not in module_of


def show_public_bases(app, name, cls, options, bases):
    public = [base for base in cls.__mro__[1:] if not is_private(base)]
    bases[:] = [base for base in public if not any(base in other.__mro__[1:] for other in public)]


def is_repeated_alias(app, kind, name, member, skip, options):
    """A class that several classes have as an attribute is shown under the first."""
    if skip or not inspect.isclass(member):
        return None
    is_repeated = member in shown_aliases
    shown_aliases.add(member)
    return is_repeated


def convert_docstring(app, kind, name, thing, options, lines):
    """To reStructuredText, which needs a field list for "Raises:", and an escaped space before the s of `Name`s."""
    if "Raises:" in lines:
        lines[:] = GoogleDocstring(lines, what=kind).lines()
    lines[:] = [NAME.sub(in_full, re.sub(r"(`\w+`)s\b", r"\1\\ s", line)) for line in lines]


def in_full(name):
    """So that it is a link from another module's page too."""
    return f"`~{module_of[name[1]]}.{name[1]}`" if name[1] in module_of else name[0]


def link_names(app, page, source):
    def in_section(section):
        def in_row(row):
            return row[0].replace(row["names"], NAME.sub(rf"{{py:obj}}`~{section['module']}.\1`", row["names"]), 1)

        return ROW.sub(in_row, section[0])

    if page == "docs/reference":
        pages = [f"api/{module}" for module, _ in SECTION.findall(source[0])]
        source[0] = SECTION.sub(in_section, source[0]) + toctree(pages)


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-bases", show_public_bases)
    app.connect("autodoc-skip-member", is_repeated_alias)
    app.connect("autodoc-process-docstring", convert_docstring)
    app.connect("source-read", link_names)
    return {"parallel_read_safe": True}
