"""Different answers to the same exercises."""

NAME = "01-emit-te"

WITH_RULES = """def conv2d(x, weight, bias):
    batch, channels, height, width = x.shape
    filters, _, kernel_height, kernel_width = weight.shape
    rows = 1 + height - kernel_height
    columns = 1 + width - kernel_width
    axes = [te.reduce_axis((0, extent), name="k") for extent in weight.shape[1:]]

    def window(image, kernel, y, z):
        depth, dy, dz = axes
        return te.sum(weight[kernel, depth, dy, dz] * x[image, depth, dy + y, dz + z], axis=axes)

    sums = te.compute(shape=(batch, filters, rows, columns), fcompute=window, name="sums")
    return te.compute(sums.shape, lambda *at: bias[at[1]] + sums(*at), name="out")"""

PATCHES = """def patches_of(image, size, rows, columns):
    area = size[0] * size[1]
    return te.compute(
        (image.shape[0], image.shape[1] * area, rows, columns),
        lambda n, p, i, j: image[n, p // area, i + p % area // size[1], j + p % size[1]],
    )"""
USES_PATCHES = """def conv2d(x, weight, bias):
    kh, kw = weight.shape[2:]
    flat = patches_of(x, size=(kh, kw), rows=x.shape[2] - kh + 1, columns=x.shape[3] - kw + 1)
    return topi.nn.conv2d(flat, topi.reshape(weight, (-1, flat.shape[1], 1, 1)), 1, 0, 1) + spread(bias)"""
WITH_PATCHES = f"{PATCHES}\n\n\n{USES_PATCHES}"

RELU = """def relu(x):
    return te.compute(x.shape, lambda *at: te.max(x(*at), 0))"""

PROSE = """Putting the whole network in one function hides its layers from the compiler, because the graph
has just one node. Swapping the convolution for a vendor's kernel then means digging through loops.
Memory traffic stays as it was: every stage still fills a buffer of its own before the next begins."""
OTHER_PROSE = """You would see a single call instead of nine. That makes it hard to hand one layer to a
library, since nothing says where that layer starts or ends. It is no faster, as the stages are not fused."""
