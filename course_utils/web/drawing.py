"""A pad on which a compiled network reads digits as they are drawn."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from tvm import relax

from course_utils.data import load_digits, load_weights
from course_utils.render import markup as m
from course_utils.render.digits import digits_view
from course_utils.render.view import View
from course_utils.web import link
from course_utils.web.embedding import Exhibit, beside_notebook, button
from course_utils.web.errors import ExportError
from course_utils.web.exporting import compile_model
from course_utils.web.folder import write_files
from course_utils.web.plan import Plan, Tensor

_SAMPLES = 4  #: Of each digit.
_TITLE = "Draw a digit"


def pad(module: Any = None) -> None:
    """Draw a pad on which `module` reads the reader's digit, and shows what each of its kernels writes.

    It takes (batch, 1, 28, 28) to (batch, 10). With none, the network is made of Relax's stock operators.
    """
    _exhibit(module, _TITLE, [link.PLAIN]).draw("pad")


def front_pad(folder: Path, address: str) -> Markup:
    """Writes the stock network's pad into `folder`, and gives HTML for a page that has it at `address`."""
    return _exhibit(None, _TITLE, [link.PLAIN]).written(folder, address)[0]


def ship(module: Any, title: str = "My network reads your handwriting") -> None:
    """Write `module` and its pad as one HTML file that needs nothing else, and show a link to it."""
    path = beside_notebook() / "shipped" / "digit-reader.html"
    try:
        write_files(path.parent, {path.name: _exhibit(module, title, link.TARGETS).one_file()})
    except (ExportError, OSError) as error:
        sentence = f"No page was written. {error}"
        View(m.root(m.prose(sentence)), sentence).draw()
        return
    facts = f"It is one file of {path.stat().st_size / 1e6:.1f} MB, at `{path.as_posix()}`."
    offer = m.tag("a", f"Download {path.name}", href=path.as_posix(), download=path.name, style=m.BOLD)
    View(m.root(offer, m.div(m.prose(facts))), f"The page is written. {facts}").draw()


def _stock_network() -> Any:
    weights, builder, nn = load_weights(), relax.BlockBuilder(), relax.op.nn
    x = relax.Var("x", relax.TensorType((1, 1, 28, 28), "float32"))

    def affine(value: Any, layer: str) -> Any:
        matrix = relax.const(np.ascontiguousarray(weights[f"{layer}_weight"].T))
        return relax.op.matmul(value, matrix) + relax.const(weights[f"{layer}_bias"])

    with builder.function("main", [x]):
        filtered = nn.conv2d(x, relax.const(weights["conv_weight"]))
        pooled = nn.max_pool2d(nn.relu(filtered + relax.const(weights["conv_bias"][:, None, None])), 2, 2)
        hidden = nn.relu(affine(relax.op.reshape(pooled, (1, 32 * 13 * 13)), "fc1"))
        builder.emit_func_output(nn.softmax(affine(hidden, "fc2")))
    return builder.get()


def _show_layers(plan: Plan) -> list[str]:
    """Makes `main` return its input, each layer's output, and last its result. Gives the layers' names."""
    entry = plan.entries["main"]
    x, result = entry.inputs[0][1] if entry.required == 1 else None, entry.output
    is_digits = x is not None and (x.shape[1:], x.dtype) == ((1, 28, 28), "float32")
    if not (x and is_digits and isinstance(result, Tensor) and result.shape == (x.shape[0], 10)):
        raise ExportError("The pad needs a module from float32 (batch, 1, 28, 28) to (batch, 10).")
    layers, reached = [("input", x)], {x.memory}
    for symbol, arguments in entry.calls:
        *read, written = arguments
        if reached & {tensor.memory for tensor in read}:  # The others only prepare weights.
            reached.add(written.memory)
            if written.shape[:1] == x.shape[:1]:
                written.memory.is_scratch = False
                layers.append((symbol.rpartition("_")[0], written))
    entry.output = [*(tensor for _, tensor in layers), result]
    return [name for name, _ in layers]


def _exhibit(module: Any, title: str, targets: Any) -> Exhibit:
    images, labels = load_digits()
    samples = np.stack([images[labels == digit][:_SAMPLES] for digit in range(10)])

    def compile() -> tuple[dict[str, Any], list[str]]:
        plan = Plan({"main": _stock_network() if module is None else module}, {}, None)
        about = {
            "layers": _show_layers(plan),
            "samples": base64.b64encode(np.round(samples * 255).astype(np.uint8).tobytes()).decode(),
            "hues": {"above": m.BLUE, "below": m.AMBER, "zero": m.GREY, "best": m.GREEN},
        }
        model, chunks = compile_model([plan] * len(targets), targets)
        return model | {"about": about}, chunks

    still = digits_view(samples[:, 0], np.arange(10), None, 10).html
    return Exhibit("pad", title, _controls(), still, compile)


def _controls() -> Markup:
    slate = m.tag(
        "canvas",
        width=560,
        height=560,
        role="img",
        aria_label="The drawing pad. The buttons below put a handwritten digit on it.",
        class_="lc-slate",
        style="display:block;flex:none;width:min(250px,60%);aspect-ratio:1;border-radius:10px;background:#000;"
        f"{m.border()}cursor:crosshair;touch-action:none",
    )
    track = f"flex:1;height:10px;border-radius:3px;background:{m.tint(m.GREY, 0.14)}"
    chances = [
        m.div(
            m.span(digit, style=m.BOLD),
            m.div(m.tag("div", class_="lc-bar", style="width:0;height:10px;border-radius:3px"), style=track),
            m.tag("span", class_="lc-share", style="width:3em;text-align:right"),
            style="display:flex;align-items:center;gap:6px;font-size:12.5px;line-height:1.3",
        )
        for digit in range(10)
    ]
    beside = (
        "flex:1;min-width:0;max-width:260px;display:flex;flex-direction:column;justify-content:space-between"
    )
    picks = [button(n, "padding:0", data_digit=n, aria_label=f"Show a handwritten {n}") for n in range(10)]
    return m.join(
        [
            m.div(slate, m.div(*chances, style=beside), style="display:flex;gap:14px"),
            m.tag("div", role="status", style=f"margin:8px 0;font-size:17px;{m.BOLD}"),
            m.row(button("Clear", class_="lc-clear"), *picks, gap=5, style="padding:3px"),
            m.div(m.quiet("Draw with a mouse or a finger, or pick a digit. Pick it again for another hand.")),
            m.tag(
                "div", class_="lc-layers", style="display:flex;flex-wrap:wrap;gap:8px 14px;margin:10px 0 4px"
            ),
            m.div(
                m.quiet(
                    "Your drawing is scaled and centred, as the training digits were. Blue is above zero and "
                    "amber below. It all runs in this page, as WebAssembly."
                )
            ),
        ]
    )
