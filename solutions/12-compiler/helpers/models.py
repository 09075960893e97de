"""A model for the lesson's passes to work on."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op


def attention_block(tokens: int = 32, width: int = 64, heads: int = 4) -> tvm.IRModule:
    """Builds attention and a gated network with random weights, and with the waste that importers leave."""
    rng, builder = np.random.default_rng(0), relax.BlockBuilder()
    x, emit = relax.Var("x", relax.TensorType((1, tokens, width), "float32")), builder.emit

    def dense(value: relax.Expr, inputs: int, outputs: int) -> relax.Var:
        weight = relax.const(rng.normal(0, inputs**-0.5, (inputs, outputs)), "float32")
        product = emit(op.matmul(emit(op.reshape(value, (tokens, inputs))), weight))
        return emit(op.reshape(product, (1, tokens, outputs)))

    def by_head() -> relax.Var:
        projected = dense(emit(op.permute_dims(x, (1, 0, 2))), width, width)
        return emit(op.permute_dims(emit(op.reshape(projected, (tokens, heads, -1))), (1, 0, 2)))

    with builder.function("main", [x]):
        with builder.dataflow():
            queries, keys, values = by_head(), by_head(), by_head()
            scores = emit(op.matmul(queries, emit(op.permute_dims(keys, (0, 2, 1)))))
            weights = emit(op.nn.softmax(emit(scores * relax.const((heads / width) ** 0.5, "float32"))))
            mixed = emit(op.permute_dims(emit(op.matmul(weights, values)), (1, 0, 2)))
            hidden = emit(x + dense(emit(op.reshape(mixed, (1, tokens, width))), width, width))
            gate = emit(op.nn.relu(dense(hidden, width, 3 * width)))
            gated = emit(gate * dense(hidden, width, 3 * width))
            output = builder.emit_output(hidden + dense(gated, 3 * width, width))
        builder.emit_func_output(output)
    return builder.get()
