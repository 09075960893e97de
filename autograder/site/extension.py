"""The site's Sphinx extension. It indexes sections and not pages, and unlinks what the site lacks.

The index holds each section's text, because Sphinx's own excerpts are fetched from the pages, which
browsers forbid on a site that is opened from disk. The browser's half is theme/static/search.js.
"""

import functools
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from docutils import nodes
from docutils.utils import new_document
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.transforms.post_transforms import SphinxPostTransform

#: A longer table is for looking things up in, like the glossary, so each of its rows is a result.
_MOST_ROWS = 15
_UNSEARCHED = {"no-search", "cell_output", "toctree-wrapper"}
#: "quantise" and "quantize" are one word. search.js has the same rule.
_ISE = re.compile(r"is(?=(e[dsr]?|ing|ations?)$)")
_TIMES = re.compile(r"(?<=\d) ?(?:[x×]|by) ?(?=\d)")
_JOINED = re.compile(r"\b[^\W_]+(?:[-_][^\W_]+)+|\d+(?:x\d+)+")
_MARKUP = re.compile(r"<(script|style)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)

_LESSON = re.compile(r"(?:^|/)([^/]+)/\1\.ipynb(?:#|$)")
_SOURCE = re.compile(r"(?!//)[^:#]*\.(md|ipynb)(#|$)")


@dataclass
class _Section:
    anchor: str
    title: str
    prose: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    folded: list[str] = field(default_factory=list)  #: Hints and solutions: found, but never quoted.


class _SectionReader:
    def __init__(self, doctree: nodes.document, title: str) -> None:
        self.sections = [_Section("", title)]
        self._doctree, self._folds = doctree, 0
        self._read(doctree, self.sections[0])

    def _read(self, node: nodes.Node, section: _Section) -> None:
        if not isinstance(node, nodes.Element) or isinstance(node, nodes.Invisible | nodes.system_message):
            return
        if _UNSEARCHED & set(node["classes"]):
            return
        if isinstance(node, nodes.raw):
            # A fold opens in one cell and closes in another, so it is no part of the tree.
            self._folds += node.astext().count("<details")
            self._keep(section, section.prose, html.unescape(_MARKUP.sub(" ", node.astext())))
            self._folds = max(0, self._folds - node.astext().count("</details"))
        elif isinstance(node, nodes.literal_block):
            for line in node.astext().splitlines():
                self._keep(section, section.code, line)
        elif isinstance(node, nodes.row):
            cells = [_text(cell) for cell in node.children]
            if len(node.parent.children) > _MOST_ROWS and not self._folds:
                node["ids"].append(self._anchor(cells[0]))
                section = self._open(node, cells.pop(0))
            self._keep(section, section.prose, " · ".join(filter(None, cells)))
        elif isinstance(node, nodes.TextElement):
            self._keep(section, section.prose, _text(node))
        else:
            children = node.children
            if isinstance(node, nodes.section) and not self._folds:
                heading, *children = children
                if node is not self._doctree.next_node(nodes.section):
                    section = self._open(node, _text(heading))
            for child in children:
                self._read(child, section)

    def _open(self, node: nodes.Element, title: str) -> _Section:
        self.sections.append(_Section(f"#{node['ids'][0]}", title))
        return self.sections[-1]

    def _keep(self, section: _Section, shown: list[str], text: str) -> None:
        if text := " ".join(text.split()):
            (section.folded if self._folds else shown).append(text)

    def _anchor(self, text: str) -> str:
        anchor = f"row-{nodes.make_id(text)}"
        is_taken = any(section.anchor == f"#{anchor}" for section in self.sections)
        return f"{anchor}-{len(self.sections)}" if is_taken else anchor


def _text(node: nodes.Node) -> str:
    return "".join(_pieces(node))


def _pieces(node: nodes.Node) -> Iterator[str]:
    if isinstance(node, nodes.Text):
        yield node.astext()
    elif not isinstance(node, nodes.raw):
        for child in node.children:
            yield from _pieces(child)


class _Builder(StandaloneHTMLBuilder):
    def init(self) -> None:
        super().init()
        self._sections: dict[str, dict[str, Any]] = {}

    def prepare_writing(self, docnames: Any) -> None:
        super().prepare_writing(docnames)
        assert self.indexer
        stem = self.indexer.lang.stem
        # Sphinx remembers stems only for the length of one entry.
        either = functools.cache(lambda word: stem(_ISE.sub("iz", word.lower())))
        self.indexer.lang.stem = either  # type: ignore[method-assign]

    def index_page(self, pagename: str, doctree: nodes.document, title: str) -> None:
        assert self.indexer
        page = self.env.titles[pagename].astext()
        for section in _SectionReader(doctree, page).sections:
            link = self.get_target_uri(pagename) + section.anchor
            text = " ".join([*section.prose, *section.code, *section.folded])
            words = new_document(link, doctree.settings)
            # "inline" should find `compute_inline` too.
            heading, body = (f"{part} {part.replace('_', ' ')}" for part in (section.title, text))
            # search.js finds other spellings in the text that it is given, and folded text is not given.
            folded = " ".join(section.folded)
            joined = (re.sub("[-_]", "", word) for word in _JOINED.findall(_TIMES.sub("x", folded)))
            body = " ".join([body, *joined])
            words += nodes.section("", nodes.title(text=heading), nodes.paragraph(text=body))
            self.indexer.feed(link, link, section.title, words)
            shown = {"title": section.title, "prose": section.prose, "code": section.code}
            self._sections[link] = {"link": link, "page": page, **shown}

    def dump_search_index(self) -> None:
        assert self.indexer
        index = self.indexer.freeze() | {"alltitles": {}, "sections": [*self._sections.values()]}
        (self.outdir / self.searchindex_filename).write_text(self.indexer_format.dumps(index), "utf-8")


class _AbsentLessons(SphinxPostTransform):
    """A site may have only some of the lessons, which is nothing to warn of."""

    default_priority = 8  # Before MyST looks for a link's target.

    def run(self, **_: Any) -> None:
        for link in list(self.document.findall(addnodes.pending_xref)):
            lesson = _LESSON.search(link["reftarget"])
            if lesson and f"assignments/{lesson[1]}/{lesson[1]}" not in self.env.found_docs:
                link.parent.replace(link, link[0].children or nodes.Text(lesson[1]))


def _unlink_the_rest(_app: Sphinx, page: nodes.document, _name: str) -> None:
    """MyST has warned of these, and has left each pointing at a source file, which no site has."""
    for link in list(page.findall(nodes.reference)):
        if _SOURCE.match(link.get("refuri") or link.get("refid", "")):
            link.parent.replace(link, link.children)


def setup(app: Sphinx) -> None:
    app.add_builder(_Builder, override=True)
    app.add_post_transform(_AbsentLessons)
    app.connect("doctree-resolved", _unlink_the_rest)
