"""A Sphinx extension that makes the README the front page, and its table of pages the menu."""

import re
import shutil
from pathlib import Path

ROW = re.compile(r"^\| (?P<topic>[\w ]+) \| (?P<links>\[.*) \|$", re.MULTILINE)
LINK = re.compile(r"\[(?P<title>.*?)\]\((?P<page>.*?)\.md\)")


def toctree(entries, *options):
    return "\n".join(["", "```{toctree}", ":hidden:", *options, "", *entries, "```", ""])


def add_menu(app, page, source):
    if page == "README":
        for topic, links in ROW.findall(source[0].partition("\n## Docs\n")[2]):
            source[0] += toctree([f"{title} <{target}>" for title, target in LINK.findall(links)], f":caption: {topic}")
    elif page == "samples/README":
        source[0] += toctree(["*/README"], ":glob:")
    elif page.startswith("tests/"):
        source[0] = f"---\norphan: true\n---\n{source[0]}"


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("build-finished", add_index)
    return {"parallel_read_safe": True}
