"""One small image's elements in memory order, under several layouts."""

from collections.abc import Mapping

import numpy as np
from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.view import View

_CHANNELS = dict(zip("abcdef", (m.BLUE, m.AMBER, m.GREEN, m.PINK, m.VIOLET, m.TEAL), strict=True))


def labelled_image(channels: int, height: int, width: int) -> np.ndarray:
    """An NCHW image of names: the channel's letter, then the pixel's number."""
    if not 1 <= channels <= len(_CHANNELS):
        raise ValueError(f"The picture has colours for 1 to {len(_CHANNELS)} channels, not {channels}.")
    names = [f"{letter}{pixel}" for letter in list(_CHANNELS)[:channels] for pixel in range(height * width)]
    return np.array(names).reshape(1, channels, height, width)


def _cell(name: str) -> Markup:
    hue = _CHANNELS.get(name[:1], m.GREY)
    # The first pixel is outlined, so that the eye can follow its channels from one layout to the next.
    edge = hue if name[1:] == "0" else "transparent"
    box = f"box-sizing:content-box;width:19px;line-height:22px;text-align:center;border:2px solid {edge};"
    return m.div(name, style=f"{box}{m.MONO}font-size:11.5px;background-color:{m.tint(hue, 0.24)}")


def _strip(title: str, array: np.ndarray) -> Markup:
    runs = (m.div(*map(_cell, run), style="display:flex;gap:1px") for run in _runs(array))
    head = m.div(m.span(title, style=m.BOLD), " ", m.quiet(m.shape_text(array.shape)))
    return m.div(head, m.row(*runs, gap=6), style="margin-bottom:10px")


def _runs(array: np.ndarray) -> list[list[str]]:
    return np.asarray(array, dtype=str).reshape(-1, array.shape[-1]).tolist()


def memory_order(layouts: Mapping[str, np.ndarray]) -> None:
    """Draw each rearrangement of a `labelled_image` as it lies in memory, with a gap after its last axis."""
    key = (
        "Memory runs from left to right. A letter is a channel and a number is a pixel; pixel 0 is outlined."
    )
    html = m.root(*(_strip(title, array) for title, array in layouts.items()), m.quiet(key))
    lines = (f"{title}: {' | '.join(map(' '.join, _runs(array)))}" for title, array in layouts.items())
    View(html, "\n".join(lines)).draw()
