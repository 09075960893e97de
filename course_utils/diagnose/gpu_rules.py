"""What TVM raises about a GPU schedule, as a sentence."""

import re

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.report import Finding

# code, pattern, cause, next step
_RULES = (
    (
        "reduction-across-blocks",
        r'The "bind" cannot be fulfilled with regard to block',
        "A reduction loop was bound to blocks or to virtual threads. Its steps all add into one element, and "
        "only the real threads of one block can combine their sums.",
        "Bind it to `threadIdx.x`. To use several blocks, `rfactor` it first, which makes a second kernel.",
    ),
    (
        "barrier-needed-in-branch",
        r"Cannot insert syncs inside condition",
        "Threads exchange values through shared memory inside an `if` or a `while`. That needs a barrier "
        "between the read and the write, and TVM puts none there, since some threads might not reach it.",
        'Write the barriers yourself, with `T.tvm_storage_sync("shared")`, at a place that every thread '
        "reaches: guard the read, wait, and then guard the write.",
    ),
    (
        "barrier-scope",
        r"tvm_storage_sync\(\) missing 1 required",
        "This barrier does not say which memory it is for.",
        'Write `T.tvm_storage_sync("shared")`.',
    ),
    (
        "rfactor-axis",
        r"`factor_axis` is required to be in \[\S+ (\d+)\].*? `factor_axis` is (-?\d+)",
        "`rfactor`'s second argument says where the new axis stands among the output's. It can be 0 to {0}, "
        "and is {1}.",
        "With {0}, the partial sums of one element lie side by side.",
    ),
    (
        "not-the-blocks-buffer",
        r"The input buffer (\S+) is not allocated by a block",
        "That step was applied to the block that writes `{0}`. This is a parameter, whose layout and scope "
        "are the caller's.",
        "Apply it to the block that fills your own buffer, such as the one that `cache_read` returned.",
    ),
    (
        "fuse-not-only-child",
        r"can't be fused because the inner loop .* is not the only child",
        "`fuse` was given an outer loop that also holds another block or loop.",
        "Fuse only a block's own loops. `compute_at` drops those of one step, so there may be fewer than you "
        "expect; `preserve_unit_loops=True` keeps them.",
    ),
    (
        "unknown-scope",
        r'The input storage scope "(.*?)" is invalid',
        'There is no memory of the scope "{0}".',
        'Use "global", "shared" or "local".',
    ),
    (
        "vector-too-wide",
        r"only allows vector with lanes in",
        "WebGPU has vectors of only 2, 3 or 4 lanes, and a vectorized loop here has another length.",
        "Split it, and vectorize an inner loop of 2 or 4 steps.",
    ),
    (
        "type-too-wide",
        r"CodeGenWebGPU: (do not support [iu]64|only support f16 or f32)",
        "WebGPU has no numbers of 64 bits.",
        "Use int32 or float32 in their place.",
    ),
    (
        "no-third-grid-axis",
        r"blockIdx.z is not supported in WebGPU",
        "TVM's WGSL keeps `blockIdx.z` for itself. That is a limit of TVM's, and no mistake.",
        "To run it for real, `fuse` that loop with one that is bound to `blockIdx.x` or `blockIdx.y`.",
    ),
    (
        "vector-not-written",
        r"me->coeff == 0 \|\| info.factor\(\) % me->coeff == 0",
        "TVM cannot write WGSL for a buffer that is filled in vectors and read by single elements at these "
        "indices. That is a limit of TVM's, and no mistake.",
        "To run it for real, leave out `vectorize` on the copy, or `unroll` on the loops that read it.",
    ),
    (
        "reduction-not-innermost",
        r"Cross-thread reduction requires all the reduction-related loops to be the deepest",
        "A reduction loop is bound to threads, and a loop over the output stands inside a reduction loop.",
        "`reorder` the reduction's loops to be the innermost, or bind a loop over the output instead.",
    ),
)


def unknown_axis(name: str, where: str = "") -> Finding:
    advice = "The axes are `blockIdx` and `threadIdx`, each with `.x`, `.y` or `.z`. The capital I matters."
    return Finding("unknown-axis", f'There is no thread axis "{name}".', where, advice)


def gpu_error(raised: Raised) -> Finding | None:
    if axis := re.search(r"Unknown threadscope (\S+)", raised.text):
        return unknown_axis(axis[1])
    return first_match(_RULES, raised.text)
