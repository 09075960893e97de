import numpy as np
import pytest
from tvm import relax, tirx
from tvm.relax import op, transform
from tvm.relax.dpl import is_op, wildcard

from course_utils.ir.read_module import outline
from course_utils.judge.worker import QUICK_TARGET
from course_utils.lessons.dynamic_offload import helpers as backend
from course_utils.timing import run

RNG = np.random.default_rng(0)


def model(shape, body):
    x = relax.Var("pixels", relax.TensorType(shape, "float32", ndim=-1 if shape else 2))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            output = builder.emit_output(body(x))
        builder.emit_func_output(output)
    return builder.get()


def regions(mod):
    operators = {**backend.OPERATORS, "relax.sigmoid": 1}
    patterns = [(f"toy.{n}", is_op(n)(*(wildcard() for _ in range(k)))) for n, k in operators.items()]
    return transform.MergeCompositeFunctions()(transform.FuseOpsByPattern(patterns)(mod))


def test_attributes_mean_what_they_mean_on_the_host():
    weight = relax.const(RNG.standard_normal((4, 1, 3, 2), dtype="float32"))

    def body(x):
        y = op.nn.conv2d(x, weight, strides=(2, 1), padding=(1, 0, 2, 1), dilation=(1, 2), groups=2)
        return op.nn.softmax(op.nn.max_pool2d(y, (3, 2), (2, 2), padding=(1, 0, 1, 1)), axis=1)

    mod, data = model((2, 2, 9, 8), body), RNG.standard_normal((2, 2, 9, 8), dtype="float32")
    offloaded = transform.RunCodegen()(regions(mod))
    assert [node.kind for node in outline(offloaded).graph.calls] == ["extern"]
    found, wanted = (run(m, data, target=QUICK_TARGET) for m in (offloaded, mod))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_two_models_with_the_same_operators_keep_their_own_weights():
    def scaled(factor):
        return backend.run_codegen(regions(model((3,), lambda x: op.multiply(x, relax.const(factor)))))

    results = [run(mod, np.ones(3, "float32"), target=QUICK_TARGET)[0] for mod in [scaled(2.0), scaled(5.0)]]
    assert results == [2, 5]


@pytest.mark.parametrize("generate", [backend.run_codegen, transform.RunCodegen()])
@pytest.mark.parametrize(
    ("shape", "body", "words"),
    [
        ((tirx.Var("n", "int64"), 4), op.nn.relu, r"`pixels` has shape \(n, 4\)"),
        (None, op.nn.relu, "`pixels` has an unknown shape"),
        ((2, 4), op.sigmoid, "has no `relax.sigmoid`"),
        ((1, 4, 4, 2), lambda x: op.nn.max_pool2d(x, 2, layout="NHWC"), "not for NHWC"),
    ],
)
def test_a_refusal_names_its_cause(generate, shape, body, words):
    with pytest.raises(Exception, match=words):
        generate(regions(model(shape, body)))
