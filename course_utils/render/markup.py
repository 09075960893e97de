"""The palette, and the few pieces of HTML that every picture is made of.

JupyterLab strips `style`, `script` and `svg` tags from output that it doesn't trust, so styles are inline
and drawings are data-URI images. No colour assumes a background: fills are translucent, and ink is mixed
with the page's own text colour.
"""

import base64
from collections.abc import Callable, Iterable

from markupsafe import Markup, escape

GREEN = "#22a06b"
RED = "#e5484d"
AMBER = "#d98a00"
BLUE = "#3b82f6"
VIOLET = "#9a66f0"
TEAL = "#10a3b0"
PINK = "#dd4fa0"
GREY = "#868e9a"

MONO = "font-family:ui-monospace,Menlo,Consolas,monospace;"
BOLD = "font-weight:600;"
SCROLL = "overflow-x:auto;max-width:100%;"
IMAGE = "display:block;max-width:100%;height:auto;margin:0;background:transparent;"
END = 'text-anchor="end"'
_SANS = "font-family:system-ui,sans-serif;font-size:14px;line-height:1.5;text-align:left;white-space:normal;"
_WHOLE_WORDS = "overflow-wrap:normal;word-break:normal;"
_CHART, _PHONE_CHART = 600, 340


def tag(name: str, *children: object, style: str = "", **attributes: object) -> Markup:
    """An element. Children are escaped unless they are `Markup`, and None is skipped."""
    pairs = {"style": style or None, **attributes}
    text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in pairs.items()
        if value is not None
    )
    if name in ("img", "input", "source"):
        return Markup(f"<{name}{text}>")
    return Markup(f"<{name}{text}>{join(children)}</{name}>")


def join(parts: Iterable[object]) -> Markup:
    return Markup("").join(escape(part) for part in parts if part is not None)


def div(*children: object, style: str = "", alt: str | None = None) -> Markup:
    """With `alt`, it is a picture made of coloured boxes, and a screen reader says that in their place."""
    # A box that may scroll takes the focus, or the keyboard could not reach what it hides.
    stop = 0 if "overflow-x:auto" in style or "overflow:auto" in style else None
    return tag("div", *children, style=style, tabindex=stop, role=alt and "img", aria_label=alt)


def span(*children: object, style: str = "") -> Markup:
    return tag("span", *children, style=style)


def tint(hue: str, alpha: float = 0.14) -> str:
    red, green, blue = bytes.fromhex(hue[1:])
    return f"rgba({red},{green},{blue},{alpha:.2f})"


def ink(hue: str) -> str:
    """A text colour that darkens on a light page and lightens on a dark one."""
    return f"color:{hue};color:color-mix(in srgb,{hue} 50%,currentColor);"


def border(side: str = "") -> str:
    return f"border{side and '-' + side}:1px solid {tint(GREY, 0.35)};"


def root(*children: object, style: str = "") -> Markup:
    """A picture's outermost element. The classes stop MathJax from reading `$` as mathematics."""
    look = f"{_SANS}{_WHOLE_WORDS}margin:4px 0;{SCROLL}{style}"
    return tag("div", *children, style=look, class_="loopcraft mathjax_ignore tex2jax_ignore")


def quiet(*children: object, style: str = "") -> Markup:
    return span(*children, style=f"opacity:0.72;font-size:12.5px;{style}")


def mono(*children: object, style: str = "") -> Markup:
    return span(*children, style=f"{MONO}font-size:12.5px;{style}")


def chip(text: object, hue: str) -> Markup:
    look = "padding:1px 7px;border-radius:9px;font-size:12px;white-space:nowrap;"
    return span(text, style=f"{look}{BOLD}{ink(hue)}background-color:{tint(hue)}")


def row(*children: object, gap: int = 16, align: str = "flex-start", style: str = "") -> Markup:
    """Side by side where there is room, and one under another where there is not."""
    return div(*children, style=f"display:flex;flex-wrap:wrap;gap:{gap}px;align-items:{align};{style}")


def folded(summary: object, *children: object, opened: bool = False) -> Markup:
    head = tag("summary", summary, style="cursor:pointer;display:list-item;font-size:13px")
    return tag("details", head, *children, style="margin:6px 0", open="" if opened else None)


def verbatim(text: str) -> Markup:
    look = "white-space:pre-wrap;overflow:auto;max-height:340px;padding:8px;margin-top:4px;border-radius:4px;"
    return div(text, style=f"{MONO}font-size:12px;{look}background-color:{tint(GREY, 0.1)}")


def prose(text: str) -> Markup:
    """Escaped text that keeps its line breaks, with `backquoted` parts set as code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    code = f"padding:1px 4px;border-radius:3px;background-color:{tint(GREY, 0.16)}"
    pieces = (mono(part, style=code) if number % 2 else part for number, part in enumerate(parts))
    return span(*pieces, style="white-space:pre-wrap;min-width:0")


def _roomy(value: object) -> object:
    """A long text keeps a few words to a line on a phone, and its table scrolls instead."""
    return div(value, style="min-width:11em") if len(escape(value).striptags()) > 40 else value


def table(head: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    """A ruled table. Every rule of the host page's own table style is overridden."""
    cell = "text-align:left;vertical-align:top;padding:4px 14px 4px 0;border:none;background:transparent;"
    plain = "background:transparent;border:none"
    names = (tag("th", quiet(name), style=f"{cell}font-weight:400", scope="col") for name in head)
    lines = [tag("tr", *names, style=plain)]
    for values in rows:
        cells = (tag("td", _roomy(value), style=cell + border("top")) for value in values)
        lines.append(tag("tr", *cells, style=plain))
    look = "border-collapse:collapse;table-layout:auto;margin:4px 0;font-size:13.5px;color:inherit"
    return div(tag("table", *lines, style=look), style=SCROLL)


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def image(data: bytes, kind: str, alt: str, width: float, style: str = "") -> Markup:
    return tag("img", src=_address(data, kind), alt=alt, width=round(width), style=IMAGE + style)


def _svg(shapes: Iterable[str], width: float, height: float) -> bytes:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height:g}" '
        f'viewBox="0 0 {width:g} {height:g}" font-family="sans-serif" text-anchor="middle">'
        f"{''.join(shapes)}</svg>"
    ).encode()


def drawing(shapes: Iterable[str], width: float, height: float, alt: str, style: str = "") -> Markup:
    """An SVG image. It cannot see the page's theme, so its colours must suit both."""
    return image(_svg(shapes, width, height), "svg+xml", alt, width, style)


def chart(shapes: Callable[[int], Iterable[str]], height: int, alt: str) -> Markup:
    """A drawing of `shapes(width)`, made again for a phone, since its labels must not shrink with it."""
    narrow = _address(_svg(shapes(_PHONE_CHART), _PHONE_CHART, height), "svg+xml")
    source = tag("source", media=f"(max-width:{_CHART}px)", srcset=narrow, width=_PHONE_CHART)
    return div(tag("picture", source, drawing(shapes(_CHART), _CHART, height, alt)), style=SCROLL)


def shape_text(shape: Iterable[object]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def label(x: float, y: float, words: str, more: str = "", fill: str = GREY) -> str:
    """Text for a `chart`. It is centred on `x`, unless `more` holds an attribute such as `END`."""
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="12" fill="{fill}" {more}>{escape(words)}</text>'
