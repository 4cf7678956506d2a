"""The links between notebooks, the table from equations to code, and the site's sidebar."""

import json
import re
from itertools import pairwise
from pathlib import Path

import yaml

NBS = Path(__file__).parents[1] / "nbs"
PAGES = sorted(path for path in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def text(path, kind):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == kind)


def links(markdown):
    """The text and the target of each link to a file."""
    prose = re.sub(r"```.*?```|\$\$.*?\$\$", "", markdown, flags=re.S)
    return re.findall(r"\[([^\]]+)\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", prose)


def test_every_link_leads_to_a_file():
    pages = {path: text(path, "markdown") for path in PAGES}
    pages |= {path: path.read_text(encoding="utf-8") for path in NBS.parent.glob("*.md")}
    found = [(path, target) for path, markdown in pages.items() for _, target in links(markdown)]
    assert len(found) > 50
    assert [(path.name, target) for path, target in found if not (path.parent / target).exists()] == []


def anchors(path):
    """The anchors that JupyterLab gives to a notebook's headings, and that site.lua turns into Quarto's.

    The two treat punctuation and leading digits differently, so a heading that has those cannot be linked to.
    """
    prose = re.sub(r"```.*?```", "", text(path, "markdown"), flags=re.S)
    return [heading.replace(" ", "-") for heading in re.findall(r"^#{2,} +([A-Za-z][\w -]*?) *$", prose, re.M | re.A)]


def test_every_anchor_is_spelt_as_its_heading_is():
    found = [
        (path, target, anchor)
        for path in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", text(path, "markdown"))
    ]
    assert len(found) > 5
    broken = [
        f"{path.relative_to(NBS)}: {target}#{anchor}"
        for path, target, anchor in found
        if anchor not in anchors(path.parent / target if target else path)
    ]
    assert broken == [], "write a link to `## The plain form` as #The-plain-form"


def test_the_code_named_for_each_equation_is_where_the_index_says():
    named = [(name.strip("`"), target) for name, target in links(text(NBS / "index.ipynb", "markdown")) if "`" in name]
    assert len(named) > 20
    for name, target in named:
        for part in name.split("."):
            assert re.search(rf"^ *(def|class) {part}\b", text(NBS / target, "code"), re.M), (name, target)


def reading_path():
    section = text(NBS / "index.ipynb", "markdown").split("## The reading path")[1].split("\n## ")[0]
    return [target for _, target in links(section)]


def test_the_sidebar_follows_the_reading_path():
    sidebar = yaml.safe_load((NBS / "_quarto.yml").read_text(encoding="utf-8"))["website"]["sidebar"]["contents"]
    [listed] = [entry["contents"] for entry in sidebar if "Reading path" in str(entry)]
    assert listed == [page for page in reading_path() if not page.startswith("tutorials/")]


def test_each_page_of_the_reading_path_links_to_the_next():
    for page, following in pairwise(reading_path()):
        if not page.startswith("tutorials/"):  # they are copied out of the package, and link only to each other
            _, target = links(text(NBS / page, "markdown").split("**Next:**")[1])[0]
            assert ((NBS / page).parent / target).resolve() == (NBS / following).resolve(), page
