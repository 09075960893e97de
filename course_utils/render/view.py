"""A picture as plain text and as HTML. Its sliders need no kernel, and become a widget where one runs."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.markup import root, tag

# The code lives in attributes, so it works wherever the HTML is put, and defines nothing on the page.
_MOVE = """
// In an attribute, each use of a global first searches the element and the document, which is slow.
const {Math} = globalThis;
const values = [...this.querySelectorAll('input')].map(slider => {
  const value = Number(slider.dataset.values?.split(' ')[slider.value] ?? slider.value);
  slider.setAttribute('aria-valuetext', value);
  slider.nextElementSibling.textContent = value;
  return value;
});
const data = JSON.parse(this.previousElementSibling.textContent);
this.parentNode.lastElementChild.innerHTML = (%s)(data, values);
"""
_NUDGE = (
    "const slider = this.parentNode.querySelector('input'); slider.stepUp(%d);"
    "slider.dispatchEvent(new Event('input', {bubbles: true}))"
)
# Whatever strips the handlers strips the data's `script` tag too, and so leaves no dead slider in sight.
_REVEAL = Markup(
    "<style>@media not (scripting:none){script+.lc-controls{display:flex!important}"
    "script+.lc-controls+.lc-still{display:none}}</style>"
)


@dataclass(frozen=True)
class Slider:
    label: str
    values: Sequence[int]
    first: int = 0  #: The position in `values` at which it starts.


def sliding(sliders: Sequence[Slider], first: Markup, redraw: str, data: object) -> Markup:
    """A picture that starts as `first`, and stays so where scripts are off.

    `redraw` is a JavaScript function from `data` and the list of the sliders' values to the picture's HTML.
    """
    if all(len(slider.values) == 1 for slider in sliders):
        return m.root(m.div(first))
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    text = text.replace("</", r"<\/").replace("<!", r"<\u0021")  # Nothing in it may end the tag.
    controls = m.tag(
        "div",
        *map(_control, sliders),
        oninput=re.sub(r"(?m)^\s*(//.*\s*)*", "", _MOVE % redraw),
        class_="lc-controls",
        style="display:none;flex-wrap:wrap;gap:4px 24px;margin-bottom:8px",
    )
    still = m.tag("div", m.quiet("Scripts are off here. Run the cell to get its sliders."), class_="lc-still")
    script = m.tag("script", Markup(text), type="application/json")
    return m.root(_REVEAL, script, controls, still, m.div(first))


def flipbook(label: str, frames: Sequence[Markup], first: int = 0, *, start: int = 0) -> Markup:
    """A slider through frames drawn in advance and numbered from `start`. What they share is kept once."""
    pieces: dict[str, int] = {}
    parts = (re.split("(?=<div|<img)", str(frame)) for frame in frames)
    order = [[pieces.setdefault(piece, len(pieces)) for piece in frame] for frame in parts]
    redraw = "(data, [n]) => data.order[n - data.start].map(piece => data.pieces[piece]).join('')"
    slider = Slider(label, range(start, start + len(frames)), first)
    return sliding([slider], frames[first], redraw, {"pieces": list(pieces), "order": order, "start": start})


def _control(slider: Slider) -> Markup:
    values, now = slider.values, slider.values[slider.first]
    counts = values == range(values[0], values[0] + len(values))
    low = values[0] if counts else 0
    track = m.tag(
        "input",
        type="range",
        min=low,
        max=low + len(values) - 1,
        value=low + slider.first,
        data_values=None if counts else " ".join(map(str, values)),
        autocomplete="off",
        data_lm_suppress_shortcuts="true",  # Or JupyterLab takes the keys for itself.
        aria_label=slider.label,
        aria_valuetext=now,
        style=f"flex:1;min-width:0;height:36px;margin:0;accent-color:{m.BLUE}",
    )
    name = m.span(slider.label, style="min-width:64px")
    shown = m.tag("output", now, style=f"min-width:{max(2, len(str(values[-1])))}ch;{m.BOLD}")
    look = f"display:{'flex' if len(values) > 1 else 'none'};align-items:center;gap:6px;width:380px"
    buttons = (_button(slider.label, by) for by in (-1, 1))
    return m.div(name, track, shown, *buttons, style=f"{look};max-width:100%")


def _button(label: str, by: int) -> Markup:
    """One step, which is hard to hit on a long slider."""
    look = "flex:none;width:36px;height:36px;padding:0;border-radius:6px;font-size:18px;color:inherit;"
    look += f"{m.border()}background:{m.tint(m.GREY, 0.12)};cursor:pointer;touch-action:manipulation"
    return m.tag(
        "button",
        "‹" if by < 0 else "›",
        type="button",
        data_lm_suppress_shortcuts="true",
        onclick=_NUDGE % by,
        aria_label=f"{label}: {'previous' if by < 0 else 'next'}",
        style=look,
    )


_WIDGET = "application/vnd.jupyter.widget-view+json"
# JupyterLab prefers a widget to its HTML form even when the widget's kernel is gone, and then shows an error.
# So the two are outputs of their own, and this shows the widget if it came alive, or else the HTML.
_EITHER = Markup(
    "<style>.jp-OutputArea-child:has(.loopcraft-saved):has(+ * .loopcraft-live),"
    ".jp-OutputArea-child:has(.loopcraft-saved) + :not(:has(.loopcraft-live)){display:none}</style>"
)


@dataclass(frozen=True)
class View:
    html: Markup
    text: str
    widget: Callable[[], Any] | None = None  #: Makes the live form; called only under a kernel.

    @property
    def bundle(self) -> dict[str, str]:
        return {"text/html": str(self.html), "text/plain": self.text}

    def draw(self) -> None:
        """Display it in a notebook, or print it anywhere else."""
        if not _has_kernel():
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(self.text.encode(encoding, "replace").decode(encoding))
            return
        from IPython.display import display

        bundle = self.bundle
        if not self.widget:
            display(bundle, raw=True)
            return
        widget = self.widget().add_class("loopcraft-live")
        # Written out, since the ipywidgets 7 of Colab has no call that gives it.
        moving = {_WIDGET: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}
        if "JPY_SESSION_NAME" in os.environ:  # Jupyter's server sets it, and its pages know _EITHER.
            saved = _EITHER + tag("div", self.html, class_="loopcraft-saved")
            display(bundle | {"text/html": str(saved)}, raw=True)
            bundle = {"text/html": "<span></span>", "text/plain": ""}
        display(bundle | moving, raw=True)


def _has_kernel() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


@contextmanager
def growing(view: Callable[[], View], seconds: float) -> Iterator[Callable[[], None]]:
    """Gives a function to call whenever `view()` has changed, which redraws it at most once in `seconds`."""
    handle = None
    if _has_kernel():
        from IPython.display import display

        # An updated output, unlike a widget, is saved with its last frame.
        handle = display(view().bundle, raw=True, display_id=True)
    drawn = time.monotonic()

    def redraw() -> None:
        nonlocal drawn
        if handle and time.monotonic() - drawn > seconds:
            handle.update(view().bundle, raw=True)
            drawn = time.monotonic()

    try:
        yield redraw
    finally:  # An interrupted run still shows how far it came.
        if handle:
            handle.update(view().bundle, raw=True)
        else:
            view().draw()


def live(sliders: Sequence[Slider], frame: Callable[..., Markup]) -> Any:
    """A widget that redraws `frame(*values)` as the sliders move."""
    import ipywidgets as widgets

    page = widgets.HTML(layout={"width": "100%", "margin": "0"})
    controls, lines = [], []
    for slider in sliders:
        look = {"description": slider.label, "layout": {"flex": "1 1 auto", "width": "auto"}}
        if isinstance(slider.values, range):
            values = slider.values
            control = widgets.IntSlider(values[slider.first], min=values[0], max=values[-1], **look)
            position = "value"
        else:
            control = widgets.SelectionSlider(options=slider.values, index=slider.first, **look)
            position = "index"
        controls.append(control)
        if len(slider.values) > 1:
            buttons = [_nudge(control, position, by, slider) for by in (-1, 1)]
            lines.append(widgets.HBox([control, *buttons], layout={"width": "400px", "max_width": "100%"}))

    def redraw(_: object = None) -> None:
        page.value = str(root(frame(*(control.value for control in controls))))

    for control in controls:
        control.observe(redraw, "value")
    redraw()
    return widgets.VBox([widgets.Box(lines, layout={"flex_flow": "row wrap"}), page])


def _nudge(control: Any, position: str, by: int, slider: Slider) -> Any:
    """A button for one step, which is hard to hit on a long slider."""
    import ipywidgets as widgets

    button = widgets.Button(
        description="‹" if by < 0 else "›",
        tooltip=f"{slider.label}: {'previous' if by < 0 else 'next'}",
        layout={"width": "32px", "flex": "0 0 auto", "padding": "0"},
    )
    allowed = slider.values if position == "value" else range(len(slider.values))

    def move(_: object) -> None:
        if (moved := getattr(control, position) + by) in allowed:
            setattr(control, position, moved)

    button.on_click(move)
    return button
