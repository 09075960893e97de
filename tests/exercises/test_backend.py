"""13-backend: what the lesson's answers.py can't express."""

import runpy
import shutil
from dataclasses import replace

import pytest
import torch
import tvm
from tvm import relax

from autograder import kit
from autograder.build import sync
from autograder.course import Course
from course_utils import arena
from course_utils.authoring import KernelCost, SumCost, costs, outline
from course_utils.lessons.backend.checks import tiers
from course_utils.lessons.backend.helpers import bridge, counts, models, tools
from tests.grading import classroom
from tests.solutions import SOLUTIONS, answer_from, solution

NAME = "13-backend"
SAMPLES = runpy.run_path(str(SOLUTIONS / NAME / "answers.py"))


def scheduled(*edits):
    source = SAMPLES["SCHEDULED"]
    for old, new in edits:
        source = source.replace(old, new)
    return answer_from("backend_mlp", source)


def two_layers():
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, 9), models.Applied(lambda x: x.cumsum(1)), torch.nn.Linear(9, 7)
    return models.Example(torch.nn.Sequential(*layers).requires_grad_(False), torch.randn(7, 5))


def test_a_graphs_needs_count_products_but_not_views_or_work_on_constants():
    def layer(x, weight):
        return (x.view(6, 5) @ (weight * 2).T).relu()

    needs = counts.needs_of(bridge.core_aten(layer, [torch.ones(2, 3, 5), torch.ones(7, 5)], frozen=[1]))
    assert (needs.terms, needs.all_operations) == (210, 2 * 210 + 42)
    assert (needs.stored, needs.alive) == (4 * (30 + 42), 4 * (42 + 42))


def test_tiles_that_do_no_useful_work_do_not_raise_the_share():
    graph = two_layers().graph()
    main, needs = outline(scheduled()(graph, counts.JUDGED_MACHINE).module).graph, counts.needs_of(graph)
    dummy, real = SumCost(10**9, 8, 8, False), SumCost(needs.terms // 2, 1, 1, False)

    def holds(*sums):
        kernels = {node.callee: KernelCost(sums=sums) for node in main.calls if node.kind == "kernel"}
        return tiers._tiles(needs, counts.spending_of(main, kernels, counts.JUDGED_MACHINE), 0).ok

    assert holds(replace(real, lanes=8, accumulators=4))
    assert not holds(dummy, real)


def test_calls_that_a_branch_hides_are_not_counted_as_free():
    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4,), "float32"))
    with bb.function("main", [x]):
        bb.emit_func_output(bb.emit(relax.If(relax.const(True), bb.call_te(tvm.topi.exp, x), x)))
    spent = counts.spending_of(outline(bb.get()).graph, costs(bb.get()), counts.JUDGED_MACHINE)
    assert spent.obstacle == "`main` has a branch"


PADDING = torch.tensor([[0, 0, 0, 1, 1], [0, 0, 0, 0, 0]]).bool()
CAUSAL = torch.ones(5, 5).triu(1).bool()


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, {}),
        ({"norm_first": True, "activation": "gelu"}, {"src_key_padding_mask": PADDING}),
        ({}, {"src_mask": CAUSAL}),
        ({}, {"src_mask": CAUSAL, "src_key_padding_mask": PADDING}),
    ],
)
def test_pytorchs_fused_encoder_layer_is_broken_up(options, masks):
    torch.manual_seed(0)
    layer, x = (
        torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options).eval(),
        torch.randn(2, 5, 16),
    )
    graphs = []

    def backend(gm, arguments):
        graphs.extend([gm, bridge.core_aten(gm, arguments)])
        return graphs[-1].forward

    torch.compiler.reset()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_(0, 0.3)
        torch.testing.assert_close(torch.compile(layer, backend=backend)(x, **masks), layer(x, **masks))
    assert ["_transformer_encoder_layer_fwd" in graph.code for graph in graphs] == [True, False]


def test_the_search_names_the_node_that_is_wrong():
    forgets_bias = scheduled(("y + tensor(bias)", "y"))
    assert tools.first_wrong_node(forgets_bias, two_layers()).startswith("The first wrong node is addmm =")
    assert tools.first_wrong_node(scheduled(), two_layers()) == "The program gives PyTorch's numbers."


def test_the_profile_has_a_row_for_each_kernel_and_for_what_pytorch_runs():
    example, machine = two_layers(), counts.JUDGED_MACHINE
    program = scheduled()(example.graph(), machine)
    times = tools.kernel_times(program, example.x, runs=2)
    assert sorted(name.partition(":")[0] for name in times) == ["aten.cumsum.default", "layer", "layer1"]
    text = tools.profile_view(times, costs(program.module), machine, 1e11, 1e10).text
    assert "in 3 calls" in text and text.count("is left to PyTorch") == 1 and "roofline" in text


def test_a_backend_with_wrong_numbers_is_not_raced():
    with pytest.raises(ValueError, match="does not give PyTorch's numbers"):
        tools.race(lambda gm, _: lambda *args: [y + 1 for y in gm(*args)], two_layers())


@pytest.mark.whole_lessons
@pytest.mark.parametrize("family", ["mlp", "transformer", "convnet"])
def test_the_solution_meets_each_count_with_room_on_other_seeds(family):

    compile_graph = solution(f"backend_{family}")
    for seed in range(2, 5):
        graph = models.FAMILIES[family](seed).graph()
        needs, (module, offsets) = counts.needs_of(graph), compile_graph(graph, counts.JUDGED_MACHINE)
        spent = counts.spending_of(outline(module).graph, costs(module), counts.JUDGED_MACHINE)
        assert not spent.obstacle and spent.loose.total() / needs.terms < (1 - tiers.TILED) / 2
        assert spent.written.total() < 0.9 * tiers.BYTES * needs.stored
        size = arena.arena_bytes(arena.lifetimes(module), offsets) + spent.scratch
        assert size < 0.9 * tiers.ARENA * needs.alive


IMPORTS = """
import warnings
import torch
from torch import fx, nn
from tvm import relax, s_tir, te, topi
from course_utils.arena import lifetimes
from course_utils.lessons.backend.helpers.bridge import *
"""
PACKAGE = {
    "mine/__init__.py": "from .front import make_backend\nfrom .passes import compile_graph\n",
    "mine/front.py": IMPORTS + SAMPLES["FRONT"],
    "mine/passes/__init__.py": "from .dense import compile_graph\n",
    "mine/passes/dense.py": IMPORTS + SAMPLES["SCHEDULED"],
}


@pytest.mark.whole_lessons
def test_a_package_beside_the_notebook_is_checked_and_graded_and_the_leaderboard_times_it(tmp_path):
    course = Course(tmp_path)
    shutil.copytree(
        SOLUTIONS / NAME, course.lesson(NAME).parent, ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(kit.folder() / "nbgrader_config.py", tmp_path)
    (tmp_path / "loopcraft.toml").write_text('assistant_policy = "Use no assistant at all."\n')
    sync.build(course)
    notebook = classroom.Notebook(course, NAME)
    assert "Use no assistant at all." in notebook.text()
    notebook.set("backend_dynamo", "from mine import make_backend")
    notebook.set(
        "backend_mlp",
        "import mine\n\ndef compile_graph(graph, machine):\n    return mine.compile_graph(graph, machine)",
    )
    notebook.set("backend_transformer", SAMPLES["STOCK"].replace("compile_graph", "compile_transformer"))
    folder = classroom.submit(course, "student1", {f"{NAME}.ipynb": notebook, **PACKAGE}, NAME)

    classroom.run(course, "nbgrader", "autograde", NAME)
    with classroom.gradebook(course) as book:
        assert book.find_submission(NAME, "student1").score == 8 + 10 + 2
    classroom.run(course, "autograder", "leaderboard", NAME, "--out", tmp_path / "board")
    (entry,) = classroom.rows(next((tmp_path / "board").glob("*.csv")), "student").values()
    assert float(entry["seconds"]) > 0 and not entry["cause"]

    shutil.copytree(folder, course.starter(NAME).parent, dirs_exist_ok=True)
    printed = classroom.run(course, "autograder", "check", course.starter(NAME))
    assert "20 of 38" in printed.replace(" / ", " of ") and "mine/passes/dense.py" in printed
