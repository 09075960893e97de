"""Digits with their predictions, and one digit's way through the layers."""

from collections.abc import Mapping
from math import ceil, sqrt

import numpy as np
from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render import raster
from course_utils.render.view import Slider, View, flipbook, live

_CHANNELS = 32
_STATIC_IMAGES = 8  #: Drawn in advance. The rest of a larger batch needs a kernel.
_CLASSES = 16  #: A vector this short is drawn as bars.


def _grey(image: np.ndarray) -> np.ndarray:
    image = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
    return ((image - image.min()) / (np.ptp(image) or 1) * 255).astype(np.uint8)


def digits_view(
    images: np.ndarray, labels: np.ndarray | None, predictions: np.ndarray | None, most: int
) -> View:
    if images.ndim == 2:
        images = images[None]
    if not (images.ndim == 3 or (images.ndim == 4 and images.shape[1] == 1)):
        raise ValueError(
            f"Images must be (count, 1, rows, columns) or (count, rows, columns), not {images.shape}."
        )
    images = images.reshape(len(images), *images.shape[-2:])
    if predictions is not None and predictions.ndim == 2:
        predictions = predictions.argmax(1)
    for name, values in (("labels", labels), ("predictions", predictions)):
        if values is not None and values.shape != (len(images),):
            raise ValueError(f"There are {len(images)} images, but the {name} have shape {values.shape}.")
    cards, words = [], []
    for n, image in enumerate(images[:most]):
        known = [values[n] for values in (predictions, labels) if values is not None]
        word, look = str(known[0]) if known else "", m.BOLD
        wrong = len(known) == 2 and known[0] != known[1]
        if len(known) == 2:
            word = f"✗ {word}, not {known[1]}" if wrong else f"✓ {word}"
            look += m.ink(m.RED if wrong else m.GREEN)
        frame = f"border:2px solid {m.RED if wrong else 'transparent'};border-radius:6px;overflow:hidden"
        picture = m.div(
            raster.picture(_grey(image), f"Image {n} {word}", 56, 56), style=f"width:56px;{frame}"
        )
        label = m.div(word, style=f"font-size:12px;white-space:nowrap;{look}")
        cards.append(
            m.div(picture, label, style="display:flex;flex-direction:column;align-items:center;width:62px")
        )
        words.append(word.lstrip("✓✗ "))
    summary = m.plural(len(images), "image")
    if labels is not None and predictions is not None:
        summary = f"{int((labels == predictions).sum()):,} of {len(images):,} right"
    summary += f"; the first {most} are shown" * (len(images) > most)
    text = f"{summary}: {' | '.join(words)}" if any(words) else summary
    return View(m.root(m.row(*cards, gap=6), m.div(m.quiet(summary))), text)


def _scores(values: np.ndarray) -> Markup:
    best, scale = int(values.argmax()), raster.largest(values) or 1
    columns = []
    for n, value in enumerate(np.nan_to_num(values, posinf=0, neginf=0)):
        hue = m.GREEN if n == best else m.AMBER if value < 0 else m.BLUE
        bar = m.div(style=f"height:{max(1, abs(value) / scale * 80):.0f}px;background-color:{hue}")
        label = m.div(n, style=f"font-size:11px;text-align:center;{m.BOLD * (n == best)}")
        columns.append(m.tag("div", bar, label, style="width:12px", title=f"{value:.4g}"))
    chart = m.div(*columns, style="display:flex;gap:2px;align-items:flex-end")
    return m.div(chart, m.quiet(f"largest: {best} ({values[best]:.3g})"))


def _layer(name: str, values: np.ndarray) -> Markup:
    scale, alt = raster.largest(values), f"{name}: {_facts(values)}"
    note = None
    if values.size <= _CLASSES and values.ndim <= 1:
        body = _scores(values.ravel())
    elif values.ndim == 1:
        side = ceil(sqrt(values.size))
        pixels = np.zeros((side * ceil(values.size / side), 4), np.uint8)
        pixels[: values.size] = raster.signed(values, scale)
        body = raster.picture(pixels.reshape(-1, side, 4), alt, 150, 120 if side < 40 else 150)
    else:
        planes = values.reshape(-1, *values.shape[-2:])
        sheet = raster.mosaic(raster.signed(planes[:_CHANNELS], scale), 8)
        body = raster.picture(sheet, alt, 230 if len(planes) > 1 else 112, 120)
        note = m.quiet(f"the first {_CHANNELS} planes") if len(planes) > _CHANNELS else None
    return m.div(m.div(m.span(name, style=m.BOLD), " ", m.quiet(m.shape_text(values.shape))), body, note)


def _facts(values: np.ndarray) -> str:
    zeros = f", {np.mean(values == 0):.0%} zeros" * bool((values == 0).any())
    return f"{m.shape_text(values.shape)}, from {values.min():.3g} to {values.max():.3g}{zeros}"


def journey_view(layers: Mapping[str, np.ndarray], image: int = 0) -> View:
    if not layers or any(array.ndim == 0 or array.size == 0 for array in layers.values()):
        raise ValueError("A journey needs at least one layer, each an array whose first axis is the batch.")
    batch = min(len(array) for array in layers.values())
    if not 0 <= image < batch:
        raise ValueError(f"There is no image {image} in a batch of {batch}.")
    # The slider redraws later, when the caller may have reused its arrays.
    kept = {name: array[:batch].astype(np.float32) for name, array in layers.items()}

    def frame(number: int) -> Markup:
        arrow = m.div("→", style="font-size:18px;opacity:0.6;padding-top:60px")
        stages = [_layer(name, array[number]) for name, array in kept.items()]
        cells = (m.div(arrow if n else None, s, style="display:flex;gap:10px") for n, s in enumerate(stages))
        key = m.quiet(
            f"Image {number}. Blue is above zero, amber below, grey zero; each layer has its own scale."
        )
        return m.join([m.row(*cells, gap=10), m.div(key, style="margin-top:6px")])

    numbers = range(max(0, min(image, batch - _STATIC_IMAGES)), batch)[:_STATIC_IMAGES]
    pages = flipbook("Image", [frame(n) for n in numbers], numbers.index(image), start=numbers.start)
    text = "\n".join(f"{name}: {_facts(array[image])}" for name, array in kept.items())
    if len(numbers) == batch:
        return View(pages, text)
    return View(pages, text, lambda: live([Slider("Image", range(batch), image)], frame))
