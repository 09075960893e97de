"""Other answers to 12-compiler, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

UNREAD_UNTIL_NONE = """
def is_read(dag, name):
    return name in dag.outputs or dag.readers(name)

def drop_dead_code(dag):
    while dead := [op for op in dag.ops if op not in dag.inputs and not is_read(dag, op.name)]:
        dag = Dag([op for op in dag.ops if op not in dead], dag.outputs)
    return dag
"""

TVMS_DEAD_CODE = """
def drop_dead_code(dag):
    return from_relax(relax.transform.DeadCodeElimination()(to_relax(dag)))
"""

KITS_LIVENESS = """
def live_ranges(dag):
    kernels = [op.name for op in dag.calls if op.kind != "reshape"]
    return {kernels[life.first]: life for life in arena.lifetimes(lower(dag))}
"""

BEST_FIT = """
def plan_arena(tensors):
    at = {}
    for n, (size, first, last) in sorted(enumerate(tensors), key=lambda pair: pair[1], reverse=True):
        top, gaps = 0, []
        for low, k in sorted((at[k], k) for k in at if tensors[k][1] <= last and first <= tensors[k][2]):
            if low - top >= size:
                gaps.append((low - top, top))
            top = max(top, (low + tensors[k][0] + 63) // 64 * 64)
        at[n] = min(gaps)[1] if gaps else top
    return np.array([at[n] for n in range(len(tensors))])
"""

NO_REUSE = """
def plan_arena(tensors):
    return [sum(-(-size // 64) * 64 for size, _, _ in tensors[:n]) for n in range(len(tensors))]
"""

# A light call joins its operand's group only in a plain chain, which is safe and leaves much unfused.
CHAINS_ONLY = """
def fusion_groups(dag):
    home = {}
    for op in dag.calls:
        joins = not op.is_heavy and len(op.inputs) == 1 and op.inputs[0] in home
        home[op.name] = home[op.inputs[0]] if joins else op.name
    return [[name for name in home if home[name] == head] for head in dict.fromkeys(home.values())]
"""

# Abramowitz and Stegun's formula 7.1.28 for erf, which divides and needs no exponential.
RATIONAL_GELU = """
def fast_gelu(x):
    z = tirx.min(tirx.abs(x), 8.0) * math.sqrt(0.5)
    p = 0.0000430638
    for a in (0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1.0):
        p = p * z + a
    for _ in range(4):
        p = p * p
    return tirx.max(x, 0.0) - tirx.min(tirx.abs(x), 8.0) * 0.5 / p
"""

# Zeller and Hildebrandt's ddmin, which also tries each part alone.
DDMIN = """
def shrink_graph(dag, fails):
    names, count = [op.name for op in dag.calls], 2
    while True:
        parts = [list(part) for part in np.array_split(names, count)]
        others = [[name for name in names if name not in part] for part in parts if count > 2]
        for number, trial in enumerate(parts + others):
            if fails(keep_only(dag, trial)):
                names, count = trial, 2 if number < count else max(count - 1, 2)
                break
        else:
            if count >= len(names):
                return keep_only(dag, names)
            count = min(2 * count, len(names))
"""

LIBRARY_BISECT = """
import bisect

def first_bad_pass(count, works):
    return bisect.bisect(range(count + 1), False, key=lambda n: not works(n))
"""

KEPT = '[op for op in dag.ops if op.name in needed or op.kind == "input"]'
TAIL = "tirx.For(loop.loop_var, "
OUTPUTS = "[renamed[name] for name in dag.outputs]"
BY_SIZE = "-tensors[number][0]"
LEFT_TAIL = "tirx.Select(x < -edge, 0.0, x * (0.5 + near * series))"

ANSWERS = [
    right("drop_dead_code", UNREAD_UNTIL_NONE),
    wrong("drop_dead_code", "def drop_dead_code(dag): return dag", code="dead-left"),
    wrong("drop_dead_code", UNREAD_UNTIL_NONE, ("while", "if"), code="dead-left"),
    wrong("drop_dead_code", (' or op.kind == "input"', ""), code="inputs-changed"),
    wrong("drop_dead_code", ("reversed(dag.ops)", "dag.ops"), code="constant-lost"),
    wrong("drop_dead_code", "def drop_dead_code(dag): return dag.ops", code="wrong-result"),
    wrong(
        "drop_dead_code",
        (KEPT, "dag.inputs + [op for op in dag.calls if op.name in needed]"),
        code="constant-lost",
    ),
    wrong("drop_dead_code", ('op.kind == "input"', "not op.is_call"), says="A constant that no output"),
    wrong("drop_dead_code", TVMS_DEAD_CODE, code="work-borrowed"),
    wrong(
        "merge_repeats",
        ("op.is_call else op.name", 'op.is_call else op.name if op.kind == "input" else op.shape'),
        says="two constants",
    ),
    right("merge_repeats", ("if op.is_call else", 'if op.kind != "input" else')),
    right("merge_repeats", ("if renamed[op.name] == op.name:", "if True:")),
    wrong("merge_repeats", "def merge_repeats(dag): return dag", says="still has both"),
    wrong("merge_repeats", ('("add", "multiply")', '("add",)'), code="swapped-left"),
    wrong("merge_repeats", ('"multiply")', '"multiply", "matmul")'), code="results-changed"),
    wrong("merge_repeats", ("op.options, ", ""), code="results-changed"),
    wrong("merge_repeats", (", op.shape)", ")"), says="reshape"),
    wrong("merge_repeats", (" if op.is_call else op.name", ""), code="inputs-changed"),
    wrong("merge_repeats", (OUTPUTS, "dag.outputs"), code="missing-value"),
    wrong("merge_repeats", (OUTPUTS, f"dict.fromkeys({OUTPUTS})"), code="outputs-changed"),
    right("shorten_chains", ("                continue\n", "")),
    wrong("shorten_chains", "def shorten_chains(dag): return dag", says="still has"),
    wrong(
        "shorten_chains",
        ("source.options[axis] for axis in op.options", "op.options[axis] for axis in source.options"),
        says=("permute_dims", "in the wrong order"),
    ),
    wrong("shorten_chains", ("if stays and ", "if "), code="results-changed"),
    wrong("shorten_chains", ("if stays and ", "if source.kind != op.kind and stays and "), code="no-op-left"),
    right("fusion_groups", ("in edges:", "in edges[::-1] + edges:"), ("sorted(group)", "set(group)")),
    wrong(
        "fusion_groups", "def fusion_groups(dag): return [[op.name] for op in dag.calls]", code="not-fused"
    ),
    wrong("fusion_groups", "def fusion_groups(dag): return [[op.name for op in dag.calls]]", says="group"),
    wrong("fusion_groups", "def fusion_groups(dag): return [[op.name] for op in dag.ops]", code="not-a-call"),
    wrong("fusion_groups", ("sorted(group)", "[dag[name] for name in group]"), says="hold `Operation`s"),
    wrong("fusion_groups", CHAINS_ONLY, code="not-fused"),
    wrong("fusion_groups", (" and not has_detour(early, late)", ""), code="cycle"),
    wrong("fusion_groups", ("set().union(*map(read_by, waiting)) - seen", "set()"), code="cycle"),
    wrong("fusion_groups", ("len(heavy) <= 1 and ", ""), code="two-heavy"),
    wrong("fusion_groups", ("group.isdisjoint(op.inputs)", "True"), code="heavy-reads-inside"),
    wrong("fusion_groups", ("dict.fromkeys(group_of.values())", "group_of.values()"), code="work-repeated"),
    right("live_ranges", ("(dag[name].bytes, step, last[name])", "[dag[name].bytes, step, last[name]]")),
    wrong("live_ranges", "def live_ranges(dag): return {}", code="range-missing"),
    wrong("live_ranges", ("last[owner[name]]", "last[name]"), code="range-last"),
    wrong("live_ranges", ("{owner[name] for name in dag.outputs}", "dag.outputs"), code="range-extra"),
    wrong("live_ranges", ("= len(first)", "= dag.calls.index(op)"), says="You give"),
    wrong("live_ranges", KITS_LIVENESS, code="work-borrowed"),
    right("plan_arena", BEST_FIT),
    right("plan_arena", (BY_SIZE, "tensors[number][1]")),
    wrong("plan_arena", NO_REUSE, code="arena-too-large"),
    wrong("plan_arena", "def plan_arena(tensors): return [0] * len(tensors)", code="overlap"),
    wrong("plan_arena", ("born <= last and first <= dies", "born < last and first < dies"), code="overlap"),
    wrong("plan_arena", ("math.ceil(size / 64) * 64", "size"), code="misaligned"),
    wrong("plan_arena", ("math.ceil(size / 64)", "size // 64"), code="overlap"),
    wrong("plan_arena", ("max(offset, high)", "high"), code="overlap"),
    wrong("plan_arena", ("sorted(placed)", "placed"), code="overlap"),
    wrong("plan_arena", ("return offsets", "return [one[0] for one in placed]"), code="offset-order"),
    right(
        "whole_vectors", ("stmt_seq(whole, tail)", "stmt_seq(*[whole] * bool(count), *[tail] * bool(rest))")
    ),
    wrong("whole_vectors", "def whole_vectors(func, lanes): return func", code="vector-width"),
    wrong("whole_vectors", ("tirx.stmt_seq(whole, tail)", "whole"), says="are lost"),
    wrong("whole_vectors", ("loop.min + ", ""), says="`min` is ignored"),
    wrong("whole_vectors", ("loop.min + count * lanes", "loop.min"), says="starts again"),
    wrong("whole_vectors", (TAIL, 'tirx.For(tirx.Var("rest", "int32"), '), says="`substitute` the old"),
    wrong(
        "whole_vectors", ("lanes, rest, ", "lanes, loop.min + loop.extent, "), says="The tail runs too far"
    ),
    wrong("whole_vectors", ("lanes, rest, ", "lanes, rest + 1, "), says="exactly once"),
    wrong("whole_vectors", ('tirx.Var("outer", "int32")', "loop.loop_var"), code="variable-shared"),
    wrong("whole_vectors", ('tirx.Var("lane", "int32")', "loop.loop_var"), code="variable-shared"),
    wrong(
        "whole_vectors", ("lanes, tirx.ForKind.VECTORIZED", "lanes, tirx.ForKind.SERIAL"), code="vector-count"
    ),
    right(
        "may_swap",
        (
            "0 < down < rows and 0 < -across < columns",
            "down * across < 0 and abs(down) < rows and abs(across) < columns",
        ),
    ),
    wrong("may_swap", "def may_swap(uses, rows, columns): return True", code="swap-unsafe"),
    wrong("may_swap", "def may_swap(uses, rows, columns): return False", code="swap-refused"),
    wrong("may_swap", ("one.writes or other.writes", "one.writes != other.writes"), code="swap-unsafe"),
    wrong("may_swap", ("one.writes or other.writes", "other.writes"), code="swap-unsafe"),
    wrong("may_swap", ("one.buffer == other.buffer and ", ""), code="swap-refused"),
    wrong("may_swap", ("< rows", "<= rows"), code="swap-refused"),
    wrong("may_swap", ("< columns", "<= columns"), code="swap-refused"),
    right("fast_gelu", RATIONAL_GELU),
    wrong(
        "fast_gelu", "def fast_gelu(x): return x * (0.5 + 0.5 * tirx.erf(x * 0.5**0.5))", code="gelu-library"
    ),
    wrong("fast_gelu", "def fast_gelu(x): return tirx.max(x, 0.0)", code="gelu-inexact"),
    wrong("fast_gelu", ("tirx.Select", "tirx.if_then_else"), code="gelu-branch"),
    wrong("fast_gelu", (LEFT_TAIL, "x * (0.5 + near * series)"), code="gelu-tails"),
    wrong("fast_gelu", ("edge = 5.0", "edge = 4.0"), code="gelu-early"),
    wrong("fast_gelu", ("near * near", "near**2"), says="`x * x`"),
    wrong("fast_gelu", RATIONAL_GELU, ("tirx.abs", "abs"), says="`tirx.abs(x)`"),
    right(
        "first_bad_pass",
        LIBRARY_BISECT,
    ),
    wrong("first_bad_pass", "def first_bad_pass(count, works): return count", code="pass-too-late"),
    wrong("first_bad_pass", ("return spoilt", "return right"), says="You name pass"),
    wrong("first_bad_pass", ("= 0, count", "= 1, count"), code="pass-too-late"),
    wrong("first_bad_pass", ("(right + spoilt) // 2", "right + 1"), code="too-many-trials"),
    right("shrink_graph", DDMIN),
    wrong("shrink_graph", "def shrink_graph(dag, fails): return dag", code="not-smallest"),
    wrong("shrink_graph", "def shrink_graph(dag, fails): return keep_only(dag, [])", code="fault-lost"),
    wrong("shrink_graph", ("length = len(names)", "length = 1"), code="too-many-trials"),
]
