"""The kinds of quiz question on 01-emit-te."""

import re

from tvm import te, topi

from course_utils.authoring import Draw, ask, crossed, layers, mistaken, printed, question, which


@question
def refused_rule(draw: Draw):
    (rows, columns), n = draw.sizes(2), draw.integers(2, 10)
    # Each refused rule has a look-alike, so that no word or length gives it away.
    inside = "TVM accepts it. The reduction is the outermost operation, and anything may stand inside it."
    refused = [
        f"te.sum(x[i, k], axis=k) * {n}",
        f"te.max(x[i, k], axis=k) - {n}",
        "te.exp(te.sum(x[i, k], axis=k))",
        f"te.min(te.sum(x[i, k], axis=k), {n})",
        f"min(x[i, 0] * {n}, x[i, 1])",
        f"x[i, 0] if x[i, 1] > {n} else x[i, 1]",
    ]
    causes = {
        f"te.sum(x[i, k] * {n}, axis=k)": inside,
        f"te.max(x[i, k] - {n}, axis=k)": inside,
        "te.sum(te.exp(x[i, k]), axis=k)": inside,
        f"te.sum(te.min(x[i, k], {n}), axis=k)": inside,
        f"te.min(x[i, 0], x[i, 1]) * {n}": "TVM accepts it. With no `axis`, `te.min` is no reduction.",
        f"te.if_then_else(x[i, 1] > {n}, x[i, 0], 1.0)": "TVM accepts it. Only Python's own `if` would fail.",
    }

    def outcome(rule: str) -> str:
        names = {"te": te, "x": te.placeholder((rows, columns)), "k": te.reduce_axis((0, columns))}
        try:
            te.compute((rows,), eval(f"lambda i: {rule}", names))
        except (ValueError, RuntimeError):
            return "refuses"
        return "accepts"

    text = (
        f"`x` is a placeholder of shape ({rows}, {columns}), and `k` is `te.reduce_axis((0, {columns}))`. "
        f"Each choice is tried as the `RULE` in `te.compute(({rows},), lambda i: RULE)`. Which one fails?"
    )
    outcomes = {f"`{rule}`": outcome(rule) for rule in [draw.pick(refused), *draw.picks(causes, 3)]}
    return which(text, "refuses", outcomes, {f"`{rule}`": cause for rule, cause in causes.items()})


@question
def layer_shapes(draw: Draw):
    batch, channels, filters = draw.sizes(3)
    (height, width), (down, across) = draw.picks(range(10, 21), 2), draw.picks([2, 3, 4, 5], 2)
    size = draw.pick([2, 3])

    def shape(filters=filters, window=(down, across), rounds_up=False):
        x, w = te.placeholder((batch, channels, height, width)), te.placeholder((filters, channels, *window))
        y = topi.nn.conv2d(x, w, 1, 0, 1)
        y = topi.nn.pool2d(y, (size, size), (size, size), (1, 1), (0, 0, 0, 0), "max", rounds_up)
        return tuple(map(int, y.shape))

    in_depth = {
        "Each filter makes one output channel.": {"filters": channels},
        "A filter adds all the input channels into one sum.": {"filters": filters * channels},
    }
    in_plane = {
        "A window of k fits into n pixels n - k + 1 times, not n - k.": {"window": (down + 1, across + 1)},
        "With no padding, the convolution shrinks the image.": {"window": (1, 1)},
        "The kernel's height goes with the image's height.": {"window": (across, down)},
        "The pool drops the rows and columns that are left over.": {"rounds_up": True},
    }
    text = (
        f"Images of shape {batch, channels, height, width} go through a convolution whose weight has shape "
        f"{filters, channels, down, across}, with stride 1 and no padding. A max-pool of size {size} "
        "follows, whose windows do not overlap. What is the shape of the result?"
    )
    return ask(text, *crossed(draw, shape, in_depth, in_plane))


@question(needs="dense")
def dense_mistake(draw: Draw):
    x, weight = draw.small(1, 3), draw.small(3, 3)
    results = mistaken(layers.dense("the layer"), x, weight)[1]
    # One of these is the same as transposing a square weight, and the other shows at a glance.
    wrong = {words: y for words, y in results.items() if not re.search("were stored|row 0", words)}
    wrong = {
        re.sub(r"only column 0 of the (\w+)", r"column 0 of the \1 in every term", words).replace(
            "the data", "`x`"
        ): y
        for words, y in wrong.items()
    }
    got = draw.pick(wrong.values())
    text = f"A dense layer with no bias should give `x @ weight.T`.{printed(x=x, weight=weight, y=got)}"
    return which(text + "It gives this `y` instead. Which mistake explains that?", got, wrong)


@question(needs="max_pool")
def pool_mistake(draw: Draw):
    x = draw.permutation(16).reshape(1, 1, 4, 4).astype("float32")
    right, results = mistaken(layers.max_pool("it"), x)
    # These all keep the shape, and give values of the image, so that each takes as long to spot.
    wrong = {
        words: y[0, 0]
        for words, y in results.items()
        if y.shape == right.shape and not re.search("`|sum|average", words)
    }
    got = draw.pick(wrong.values())
    text = f"A faulty max-pool of size 2 turns the image `x` into `y`.{printed(x=x[0, 0], y=got)}"
    return which(text + "What is its mistake?", got, wrong)
