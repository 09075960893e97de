"""The sliders, moved in a browser with no kernel, against what Python draws for the same values."""

import random
import re

import numpy as np
import pytest
from markupsafe import Markup
from tvm import s_tir, te

from course_utils import pictures
from course_utils.ir.index import OPERATORS, Op
from course_utils.ir.loops import Access, Axis, Block, Buffer, Kernel, Loop
from course_utils.ir.read_module import outline
from course_utils.render import tiles
from course_utils.render.touched_elements import Walk, size, tiled_conv
from course_utils.render.view import flipbook
from course_utils.settings import CONV_OUTPUT

FRAME = ".loopcraft > :last-child"
MOVE = """([positions, wanted]) => {
    const sliders = document.querySelectorAll('input');
    positions.forEach((position, n) => sliders[n].value = position);
    sliders[0].dispatchEvent(new Event('input', {bubbles: true}));
    const parsed = document.createElement('div');
    parsed.innerHTML = wanted;
    return [document.querySelector('.loopcraft').lastElementChild.innerHTML, parsed.innerHTML];
}"""


def assert_draws(page, positions, wanted):
    found, wanted = page.evaluate(MOVE, [positions, str(wanted)])
    assert found.split("<div") == wanted.split("<div"), positions


def assert_explores(phone, kernel, block=None, samples=6):
    walk, draw = Walk(kernel, block), random.Random(0)
    page = phone(tiles.tiles_view(kernel, block).html)
    last = (size(walk.outer) - 1, size(walk.inner) - 1)
    assert page.evaluate("[...document.querySelectorAll('input')].map(slider => +slider.max)") == list(last)
    for moment in [(0, 0), last, *([draw.randint(0, n) for n in last] for _ in range(samples))]:
        assert_draws(page, moment, tiles.frame(walk, *moment))


@pytest.mark.parametrize(
    "tile, lanes", [((2, 4, 2, 2), "vectorize"), ((1, 8, 13, 2), "unroll"), ((3, 5, 3, 16), "vectorize")]
)
def test_any_tile_and_step_of_a_schedule(phone, tiled, tile, lanes):
    assert_explores(phone, outline(tiled(tile, lanes)).kernel)


def test_padding_outside_a_buffer(phone, residual):
    assert_explores(phone, outline(residual).kernels["conv2d"], "pad_temp")


def test_lanes_across_planes_and_in_buffers_too_large_to_draw_whole(phone):
    x, row = te.placeholder((6, 50, 70), name="x"), te.placeholder((70,), name="row")
    one = te.placeholder((), name="one")
    y = te.compute((70, 50, 6), lambda i, j, k: x[k, j, 69 - i] + row[i] * one[()], name="y")
    for axis in range(3):
        sch = s_tir.Schedule(te.create_prim_func([x, row, one, y]))
        sch.vectorize(sch.get_loops("y")[axis])
        assert_explores(phone, outline(sch).kernel, samples=2)


def kernel_of(indices, loops, name="x", where=None):
    axes = tuple(Axis(f"{name}{n}", 9, "spatial", index) for n, index in enumerate(indices))
    body = Block(name, axes, (), (Access(name, (axes[0].name,)),), where=where)
    for var, extent, kind in reversed(loops):
        body = Loop(var, extent, kind, (body,))
    return Kernel("f", (Buffer(name, (9,), "float32"),), (body,))


def test_every_operator_agrees_with_numpy(phone):
    a, b = Op("-", ("i", 4)), Op("-", ("j", 2))
    arguments = {"not": (a,), "select": (a, b, 7)}
    indices = [Op("*", (Op(name, arguments.get(name, (a, b))), 1)) for name in [*OPERATORS, "?"]]
    loops = [("i", 9, "serial"), ("j", 5, "serial")]
    assert_explores(phone, kernel_of(indices, loops, where=Op("!=", ("j", 1))), samples=25)


def test_a_tile_too_large_to_draw_is_cut_alike(phone):
    kernel = kernel_of(["k"], [("i", 2, "serial"), ("j", 1 << 20, "unrolled"), ("k", 9, "serial")])
    assert "1,048,576 smaller tiles" in tiles.tiles_view(kernel).text
    assert_explores(phone, kernel, samples=1)


def test_a_programs_names_stay_text(phone):
    name = "</script><!--<b>{tile}'\"&amp;"
    kernel = kernel_of(["j"], [("i", 2, "serial"), ("j", 9, "serial")], name)
    assert_explores(phone, kernel, samples=0)
    page = phone(tiles.tiles_view(kernel).html)
    page.get_by_label("Step: next").tap()
    assert page.inner_text(FRAME).count(name) == 3 and page.locator("b").count() == 0


def test_each_of_the_four_factors(phone, drawn):
    page = phone(drawn(pictures.tile_factors).html)
    choices = [[n for n in range(1, extent + 1) if extent % n == 0] for extent in CONV_OUTPUT.values()]
    draw, nouns = random.Random(0), ("image", "channel", "row", "column")
    alone = [(*[0] * n, at, *[0] * (3 - n)) for n in range(4) for at in range(len(choices[n]))]
    for positions in {*alone, *(tuple(draw.randrange(len(c)) for c in choices) for _ in range(6))}:
        tile = [values[at] for values, at in zip(choices, positions, strict=True)]
        walk = Walk(tiled_conv(list(CONV_OUTPUT.values()), tile))
        assert_draws(page, positions, tiles.frame(walk, factors=dict(zip(nouns, tile, strict=True))))
        assert page.locator("output").all_inner_texts() == list(map(str, tile))


def test_keys_and_taps_answer_the_lessons_question(phone, drawn):
    page = phone(drawn(pictures.tile_factors).html + drawn(pictures.tile_factors).html)
    ours, other = page.locator(".loopcraft").all()
    for label in ("Images", "Channels", "Columns"):
        ours.get_by_label(f"{label}: next").tap()
        assert ours.inner_text().count("in 2 separate pieces") == 2
    rows = ours.get_by_role("slider", name="Rows")
    rows.press("ArrowRight")
    assert "26 lanes" not in ours.inner_text() and "169 lanes in 13 separate pieces" in ours.inner_text()
    assert rows.get_attribute("aria-valuetext") == "13"
    for _ in range(3):
        ours.get_by_label("Rows: previous").press("Enter")
    assert "4 images × 8 channels × 1 row × 13 columns" in ours.inner_text()
    assert ours.inner_text().count("13 lanes, contiguous") == 2
    assert "2 images × 4 channels × 2 rows × 2 columns" in other.inner_text()


def test_a_flipbook_gives_back_each_frame_and_keeps_what_they_share_once(phone):
    frames = [Markup(f"<div>{'shared ' * 50}</div><div>own {n}</div>") for n in range(20)]
    html = flipbook("Page", frames, 3, start=10)
    page = phone(html)
    assert "own 3" in page.inner_text(FRAME) and page.inner_text("output") == "13"
    for n, frame in enumerate(frames):
        assert_draws(page, [10 + n], frame)
    assert html.count("shared " * 50) == 2


def test_the_stepper_reaches_each_step_with_its_whole_program(phone, drawn, conv, tiled):
    view = drawn(pictures.stepper, conv, tiled())
    page = phone(view.html)
    for call in re.findall(r"Step \d+ of 13: .*", view.text):
        assert call in page.inner_text(FRAME) and "def main" in page.text_content(FRAME)
        page.get_by_label("Step: next").dispatch_event("click")
    assert page.inner_text("output") == "13"
    page.get_by_role("slider").press("Home")
    assert "Before any primitive" in page.inner_text(FRAME)


@pytest.mark.parametrize("batch, image, reach", [(8, 5, range(8)), (12, 9, range(4, 12))])
def test_a_journey_reaches_eight_images(phone, drawn, batch, image, reach):
    layers = {"conv": np.random.default_rng(0).normal(size=(batch, 4, 6, 6)), "scores": np.eye(batch)}
    page = phone(drawn(pictures.journey, layers, image=image).html)
    assert f"largest: {image}" in page.inner_text(FRAME) and page.inner_text("output") == str(image)
    for number in reach:
        first = drawn(pictures.journey, layers, image=number).html.split("sliders.</span></div><div>")[1]
        assert_draws(page, [number], str(first).removesuffix("</div></div>"))


@pytest.mark.parametrize("stripped", [False, True])
def test_without_scripts_the_first_frame_stays_and_no_dead_slider_shows(phone, drawn, stripped):
    html = str(drawn(pictures.tile_factors).html)
    assert "Scripts are off" not in phone(html).inner_text("body")
    if stripped:  # As in a notebook that isn't trusted, even when a fresh output brings the style.
        html = re.sub(r'<script.*?</script>| on\w+="[^"]*"', "", html, flags=re.DOTALL)
    page = phone(html, java_script_enabled=stripped)
    text = page.inner_text("body")
    assert "4 lanes in 2 separate pieces" in text and "Scripts are off" in text
    assert page.get_by_role("slider").count() == 0
