"""A Sphinx extension that leaves plain text where a link would lead nowhere."""

import re
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform

_LESSON = re.compile(r"(?:^|/)([^/]+)/\1\.ipynb(?:#|$)")
_SOURCE = re.compile(r"(?!//)[^:#]*\.(md|ipynb)(#|$)")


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
    app.add_post_transform(_AbsentLessons)
    app.connect("doctree-resolved", _unlink_the_rest)
