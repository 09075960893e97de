"""Every kind of picture, on a phone with no kernel and no network."""

from types import SimpleNamespace

import numpy as np
import pytest
from tvm import relax, s_tir

from course_utils import gpu, gpu_pictures, pictures
from course_utils.ir.read_module import outline
from course_utils.lessons.compiler.helpers import dag, figures
from course_utils.lessons.compiler.helpers.loops import Use
from course_utils.lessons.gpu.helpers import bias_relu, blur, matmul, transpose
from course_utils.lessons.serving.helpers import figures as serving
from course_utils.lessons.serving.helpers.traffic import Share, Step
from course_utils.render import attention, language, layouts, report, rooflines, speed
from course_utils.render.losses import losses_view
from course_utils.render.view import View
from course_utils.report import ErrorPicture, Finding, GraphPicture, LoopPicture, Property, Report, Standing
from tests.site import axe
from tests.site import phone as reader
from tests.solutions import solution

pytestmark = pytest.mark.whole_lessons

# A host page that breaks words wherever it likes, with the site's colours.
PAGE = """<!doctype html><html lang=en><meta charset=utf-8><title>Pictures</title><style>
body{margin:16px;overflow-wrap:anywhere;background:#fff;color:#000}
@media (prefers-color-scheme:dark){body{background:#131416;color:#cfd0d0}}</style>"""
FAULTS = """async () => {
    const faults = [], all = selector => [...document.querySelectorAll(selector)];
    all('details').forEach(fold => fold.open = true);
    for (const image of all('img')) {
        await image.decode();
        const meant = image.closest('picture') ? image.naturalWidth : image.getAttribute('width');
        if (!image.alt || image.width < meant) faults.push(`shrunk or unnamed: ${image.alt}`);
    }
    for (const box of all('.loopcraft div')) {
        const blank = cell => cell.style.backgroundColor && !cell.textContent;
        const isMute = box.children.length > 2 && [...box.children].slice(1).every(blank);
        if (isMute && !box.closest('[role=img][aria-label]'))
            faults.push(`colours alone: ${box.closest('.loopcraft').innerText.slice(0, 60)}`);
    }
    for (const box of all('.loopcraft, .loopcraft *')) {
        const {overflowX, fontSize} = getComputedStyle(box), isWide = box.scrollWidth > box.clientWidth + 1;
        if (isWide && overflowX == 'hidden') faults.push(`cut short: ${box.textContent}`);
        if (isWide && box.matches('.loopcraft')) faults.push(`scrolls whole: ${box.innerText.slice(0, 60)}`);
        if (overflowX == 'auto' && box.scrollHeight > box.clientHeight + 1 && !box.style.maxHeight)
            faults.push(`scrolls up and down: ${box.innerText.slice(0, 60)}`);
        if (parseFloat(fontSize) < 10) faults.push(`tiny: ${box.textContent}`);
    }
    return faults;
}"""


def simulated(exercise, program):
    sch = s_tir.Schedule(program)
    solution(exercise)(sch)
    return sch, gpu.simulate(sch, record=True)


def draw_programs(conv, sch, residual):
    pictures.show(residual, mark=["call_tir"])
    pictures.diff(conv, sch)
    pictures.stepper(conv, sch)
    pictures.tiles(sch)
    pictures.tile_factors((1, 4, 2, 26))
    pictures.loops(conv, sch)
    pictures.assembly(sch, {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
    pictures.graph(residual, wrong="lv3")
    pictures.graph(relax.transform.FuseOps()(relax.transform.AnnotateTIROpPattern()(residual)))


def draw_numbers(values):
    pictures.journey({"conv2d_with_bias": values, "scores": values[:, 0, 0, :10]})
    pictures.grid(values[0, 0, :2], mark=[np.s_[0, :4]], memory=True)
    pictures.digits(values[0, :6], np.arange(6), np.arange(6) % 4)
    pictures.bars({"float32": 2e-4, "int8, dot_16x4_vpdpbusd": 7e-5, "portable": 3e-4})
    losses_view({"TVM": np.geomspace(2.3, 0.5, 125).tolist(), "PyTorch": [2.3, 1.5]}, 125).draw()
    rooflines.roofline_view(1.7e11, 9e9, {"PyTorch, decoding": (0.5, 4e9), "prompt": (64, 6e10)}).draw()
    steps = {("compiled for this CPU", 1): 0.1, ("the whole model", 2): 8e-4}
    speed.ladder_view(steps, {("ONNX Runtime", 2): 1.5e-3}, 120, ("the whole model", 2)).draw()
    speed.search_view([3e-3, 2e-3, 4e-3], 40).draw()
    layouts.memory_order({"NCHW": layouts.labelled_image(4, 2, 3)})


def draw_language():
    attention.turning_pairs([1, 0.47, 0.22, 0.11], range(6))
    attention.causal_mask(["The", "cat", "sat", "on", "its", "own", "mat"], new=3)
    attention.shared_heads(9, 3)
    attention.running_softmax([1, 2, 0, 1, 3, 2, 0, 2, 1, 4, 2, 3], 3)
    lengths = [32, 128, 512, 2048, 8192]
    attention.memory_by_length(lengths, {"the scores": [36 * n * n for n in lengths], "tiles": [424] * 5})
    language.token_strip([" Mont", "mart", "re"] * 4, [6483, 39339, 257] * 4)
    language.cache_calls({"a prompt": (0, 6), "a new conversation": (0, 2)}, 12)
    language.rounding_levels(np.random.default_rng(4).normal(0, 0.2, 32), (32, 8), 7)
    language.reply_view("What is a compiler?", ["A ", "long_word_" * 9], [0.1, 0.2]).draw()


def draw_gpu():
    sch, turned = simulated("gpu_banks", transpose(32, 32))
    gpu_pictures.warp(turned, "x")
    gpu_pictures.warp(turned, "x_shared")
    gpu_pictures.threads(simulated("gpu_blur", blur(32, 32))[1], "x")
    gpu_pictures.threads(simulated("gpu_bind", bias_relu(12, 25))[1], "y")
    racy = solution("gpu_race", ("sums[t] + earlier[0]", "sums[t] + sums[t - (1 << step)]"))
    gpu_pictures.race(gpu.simulate(racy(1, 32), record=True))
    runs = {"tiles in shared memory": simulated("gpu_matmul", matmul(64, 64, 64))[1]}
    gpu_pictures.traffic(runs, peak=8e12, bandwidth=320e9)
    return gpu.sources(sch)._repr_html_()


def draw_lessons_own():
    graph = dag.example(("a", "tanh", "x"), ("b", "add", "a", "y"), ("c", "tanh", "a"), outputs=["b", "c"])
    figures.draw(figures.dataflow(graph, [["a", "c"], ["b"]], "Fused"))
    figures.draw(figures.plan([(64, 0, 1), (32, 1, 2)], [0, 48]))
    figures.draw(figures.turns([Use("A", 0, 0, True), Use("A", -1, 1, False)], 3, 3, swapped=True))
    x = np.linspace(-4, 4, 50)
    figures.draw(figures.error_curves(x, {"a polynomial": x**3 * 1e-4}, 1e-3))
    shares = [
        [Share(0, 0, 3, 3, n, [5] * n, [0, 1], n == 2), Share(1, 0, n, n, 0, [], [0], False)]
        for n in range(3)
    ]
    steps = [Step(one, [(2, "it is too long")], [], 1, 4, 8, 2, 2, 4, 0.1) for one in shares]
    words = SimpleNamespace(decode=lambda tokens: " word" * len(tokens))
    serving.block_tables({"request 0": [0, 2], "request 1": [0, 3]}, 12).draw()
    serving.timeline(steps).draw()
    serving.guessed_text(steps, words).draw()
    serving.latency_curve({"1 user": (40, 0.025), "8 users": (190, 0.042)}).draw()
    serving.stream_chats(["What is a page?", "And a table?", "Why?"], steps, words)


def reports(conv, sch, residual, values):
    order = "2704 tiles of 2 images × 4 channels × 2 rows × 2 columns > 3 kernel rows > 3 kernel columns"
    finding = Finding("code", "`conv2d_nchw_update` reads too far.", "step 6, `bind`", "Split it.", "x" * 200)
    shown = (
        LoopPicture(outline(conv).kernel, outline(sch).kernel),
        GraphPicture(outline(residual).graph, "lv3"),
        ErrorPicture("Output", values, -values, values > 0),
    )
    properties = (Property("Loop order", False, order, order, "Reorder."), Property("Lanes", True, "4", "4"))
    standings = [Standing("Move the bias", "bias_under_tile", 4, state, 2) for state in ("stale", "partial")]
    return [
        report.report_html(Report("conv_schedule", "failed", 0, 9, (finding,), properties, (), shown, "hi")),
        report.hints_html("The target schedule", ["Call `decompose_reduction` last."], 3),
        report.progress_view("Scheduling a convolution", standings).html,
    ]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory, conv, tiled, residual):
    parts, values = [], np.random.default_rng(0).normal(size=(2, 32, 26, 26))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(View, "draw", lambda view: parts.append(view.html))
        draw_programs(conv, tiled(), residual)
        draw_numbers(values)
        draw_language()
        draw_lessons_own()
        parts += [draw_gpu(), *reports(conv, tiled(), residual, values)]
    path = tmp_path_factory.mktemp("pictures") / "gallery.html"
    path.write_text(PAGE + "".join(map(str, parts)), encoding="utf-8")
    return path


def test_no_word_is_broken_cut_off_or_faint_in_either_theme(browser, gallery):
    assert reader.faults(browser, [gallery]) == []


def test_nothing_shrinks_and_what_is_wide_scrolls_in_a_box_of_its_own(phone, gallery):
    page = phone(gallery.read_text(encoding="utf-8"))
    assert page.locator(".loopcraft").count() > 35
    assert page.evaluate(FAULTS) == []


def test_axe_finds_nothing_serious_in_either_theme(browser, gallery):
    assert axe.faults(browser, [gallery]) == []
