"""05-import-resnet: right answers in other styles pass, and the usual wrong ones are told their cause."""

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from tvm import relax, topi

from course_utils import assess
from course_utils.exercises.import_resnet.table import resnet_table
from course_utils.judge import verdict
from tests.solutions import solution
from tests.verdicts import assert_right, assert_wrong


@pytest.fixture
def only(monkeypatch):
    """Judge on the cases whose labels hold these words, secret ones too: each case costs a compilation."""

    def choose(*words):
        def chosen(exercise, _):
            rng = np.random.default_rng(7)
            every = (*exercise.cases(rng), *exercise.secret_cases(rng))
            cases = tuple(case for case in every if any(w in case.label for w in words))
            assert cases, words
            return cases

        monkeypatch.setattr(verdict, "cases_of", chosen)

    return choose


def survey_as_set(traced, table):
    modules = dict(traced.named_modules())
    nodes = [node for node in traced.graph.nodes if node.op.startswith("call")]
    keys = [type(modules[node.target]) if node.op == "call_module" else node.target for node in nodes]
    return {key if isinstance(key, str) else key.__name__ for key in keys if key not in table}


def conv_in_one_kernel(bb, layer, x):
    bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias

    def conv(x, w, b):
        sums = topi.nn.conv2d_nchw(x, w, layer.stride, layer.padding, layer.dilation)
        return sums + topi.expand_dims(b, 1, 2)

    return bb.emit_te(conv, x, *(relax.const(t.detach().numpy()) for t in (layer.weight, bias)))


def norm_as_scale_and_shift(bb, layer, x):
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    scale, shift = (
        t.detach().numpy()[:, None, None] for t in (scale, layer.bias - layer.running_mean * scale)
    )
    return bb.emit_te(topi.add, bb.emit_te(topi.multiply, x, relax.const(scale)), relax.const(shift))


def recursive_translator(remember):
    def translate(traced, shape, table):
        bb, x, known = relax.BlockBuilder(), relax.Var("image", relax.TensorType(shape, "float32")), {}

        def value(node):
            if node.op == "placeholder":
                return x
            if node.op == "get_attr":
                return relax.const(traced.state_dict()[node.target].numpy())
            if not (remember and node in known):
                layer = traced.get_submodule(node.target) if node.op == "call_module" else node.target
                convert = table.get(type(layer) if isinstance(layer, nn.Module) else layer)
                if convert is None:
                    raise NotImplementedError(layer)
                args, kwargs = fx.map_arg((node.args, node.kwargs), value)
                known[node] = convert(bb, layer, *args, **kwargs)
            return known[node]

        with bb.function("main", [x]):
            bb.emit_func_output(value(traced.graph.output_node().args[0]))
        return bb.get()

    return translate


def fold_with_new_nodes(traced, fold):
    modules = dict(traced.named_modules())
    for number, conv in enumerate(traced.graph.find_nodes(op="call_module")):
        users = list(conv.users)
        kinds = [type(modules.get(node.target)) for node in (conv, *users)]
        if kinds == [nn.Conv2d, nn.BatchNorm2d]:
            setattr(traced, f"new{number}", fold(modules[conv.target], modules[users[0].target]))
            with traced.graph.inserting_after(users[0]):
                users[0].replace_all_uses_with(traced.graph.call_module(f"new{number}", conv.args))
    traced.graph.eliminate_dead_code()
    return traced


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("missing_operators", survey_as_set),
        ("import_conv", conv_in_one_kernel),
        ("import_batch_norm", norm_as_scale_and_shift),
        ("translate", recursive_translator(remember=True)),
        ("fold_weights", fuse_conv_bn_eval),
        ("fold_graph", fold_with_new_nodes),
        ("fuse_kernels", lambda module: relax.get_pipeline("zero")(module)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_style_passes_with_the_secret_cases_too(only, exercise, answer):
    only(*{"translate": ("other", "keywords"), "fuse_kernels": ("chain",)}.get(exercise, ("",)))
    assert_right(exercise, answer)


def test_the_error_for_an_unsupported_operator_leaves_no_warning_behind(only):
    only("chain")
    assert assert_right("translate", solution("translate")).output == ""


#: The case that brings a mistake to light, where that is a late one.
SHOWN_BY = {
    "wrong-operand": "keywords",
    "previous-value": "another ResNet",
    "extra-step": "not the last",
    "unsafe-fold": "must stay",
    "shared-module": "twice",
}
WRONG = [
    ("missing_operators", "type(traced.get_submodule(node.target))", "node.target", "not-missing", "class"),
    ("missing_operators", ', "call_method")', ",)", "overlooked", "`call_method` node uses `mean`"),
    ("import_conv", "layer.stride", "1", "conv-stride", "ignores `layer.stride`"),
    ("import_conv", "layer.dilation", "1", "conv-dilation", "ignores `layer.dilation`"),
    ("import_conv", ".reshape(-1, 1, 1)", "", "wrong-axis", "column"),
    ("import_batch_norm", " + layer.eps", "", "no-eps", "leaves out `eps`"),
    ("import_batch_norm", "layer.eps", "1e-5", "fixed-eps", "its own `eps`"),
    ("import_batch_norm", "te.sqrt", "", "no-sqrt", "square root"),
    ("import_batch_norm", "[c]", "[j]", "wrong-axis", "column instead of the channel"),
    ("translate", "*args, **kwargs", "*node.args", "raised-TypeError", "the FX node `input_1`"),
    (
        "translate",
        "*args, **kwargs",
        "*args[::-1 if node.name == 'sub' else 1], **kwargs",
        "wrong-operand",
        "`sub`",
    ),
    ("translate", "*args, **kwargs", "list(values.values())[-1], *args[1:], **kwargs", "previous-value", ""),
    (
        "translate",
        "emit_output(args[0])",
        "emit_output(values[node.prev])",
        "extra-step",
        "not the last value",
    ),
    ("fold_weights", "(0 if conv.bias is None else conv.bias)", "0", "bias-dropped", "lost"),
    ("fold_weights", "reshape(-1, 1, 1, 1)", "reshape(-1, 1, 1)", "wrong-axis", "input channel"),
    ("fold_weights", "norm.running_mean) * scale", "norm.running_mean / scale) * scale", "mean-unscaled", ""),
    (
        "fold_weights",
        "conv.weight * scale.reshape(-1, 1, 1, 1)",
        "conv.weight.data.mul_(2)",
        "raised-ValueError",
        "changed `conv.weight`",
    ),
    ("fold_graph", " and len(source.users) == 1", "", "unsafe-fold", "no other user"),
    ("fold_graph", 'f"{source.name}_folded"', "node.target", "shared-module", "`node.name` is unique"),
    ("fold_graph", 'source.target = f"{source.name}_folded"', "pass", "shared-module", "new name"),
    (
        "fold_graph",
        "source.target, folded)",
        "source.target, copy.deepcopy(traced.get_submodule('0')))",
        "missing-step",
        "is missing",
    ),
]


@pytest.mark.parametrize(
    ("exercise", "old", "new", "code", "words"), WRONG, ids=[f"{w[0]}-{w[3]}" for w in WRONG]
)
def test_a_usual_mistake_is_told_its_cause(only, exercise, old, new, code, words):
    only(SHOWN_BY.get(code, "chain" if exercise == "fold_graph" else ""))
    assert_wrong(exercise, solution(exercise, (old, new)), code, words)


@pytest.mark.parametrize(
    ("exercise", "kind"), [("import_conv", nn.Conv2d), ("import_batch_norm", nn.BatchNorm2d)]
)
def test_the_courses_own_table_is_no_answer(exercise, kind):
    assert_wrong(exercise, resnet_table()[kind], "not-emit-te")


def test_a_translator_loses_marks_for_repeated_work_and_for_a_vague_error(only):
    only("keywords")
    repeats = recursive_translator(remember=False)
    assert_wrong("translate", repeats, "structure: Each node once", status="partial")
    vague = solution("translate", ("{name}, which", "something that"))
    assert_wrong("translate", vague, "structure: Unsupported operator", "Softplus", status="partial")


@pytest.mark.parametrize("exercise", ["fold_graph", "fuse_kernels"])
def test_a_pass_that_does_nothing_earns_nothing(only, exercise):
    only("chain", "two convolutions")
    report = assess(exercise, lambda program, *_: program)
    assert (report.status, report.score) == ("partial", 0), str(report)


def test_a_batch_norm_that_is_bypassed_but_not_erased_still_counts(only):
    only("chain")
    answer = solution("fold_graph", ("traced.graph.erase_node(node)", "pass"))
    assert_wrong("fold_graph", answer, "structure: Batch norms left, for a chain", "erase", status="partial")


@pytest.mark.parametrize(
    ("left_out", "missed"),
    [("AnnotateTIROpPattern", "Groups"), ("FuseTIR", "Kernel calls"), ("FoldConstant", "Work on constants")],
)
def test_each_pass_of_fusion_is_missed(only, left_out, missed):
    only("two convolutions")
    answer = solution("fuse_kernels", (f"relax.transform.{left_out}()", ""))
    assert_wrong("fuse_kernels", answer, f"structure: {missed}", status="partial")
