"""The pieces of HTML and script that an export is made of."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from course_utils.render.markup import tag

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:16px/1.5 system-ui,sans-serif;max-width:46rem;margin:0 auto;padding:8px 16px 32px;"
    "background:Canvas;color:CanvasText}h1{font-size:1.5rem;line-height:1.25}"
)


def source(name: str) -> str:
    """Reads one of this package's scripts."""
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def as_json(value: Any) -> str:
    """Gives JSON in which nothing can end a `script` element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def data_script(value: Any) -> str:
    """Gives a script that hands `value` to `Loopcraft.data`. A page on disk may load scripts, and no JSON."""
    return f"document.currentScript.loopcraft={as_json(value)}\n"


def page(title: str, body: Markup, scripts: Sequence[str] = (), *, runtime: bool = True) -> str:
    """Gives a whole page, which follows the reader's theme. It loads runtime.js, and then `scripts`."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
        '<link rel="icon" href="data:,">'
    )
    loaded = [tag("script", src=name) for name in (["runtime.js"] if runtime else []) + [*scripts]]
    return "<!doctype html>\n" + str(
        tag(
            "html",
            tag("head", head, tag("title", title), tag("style", Markup(_STYLE))),
            tag("body", tag("main", tag("h1", title), body), *loaded),
            lang="en",
        )
    )
