from tvm import relax, s_tir, topi
from tvm.script import tirx as T

from course_utils.ir.loops import Cover
from course_utils.ir.read_module import outline
from course_utils.lessons.schedule.helpers import conv2d
from course_utils.processes import wire
from course_utils.structure.lanes import lane_step
from tests.networks import conv_schedule, module


def test_a_fused_loop_knows_its_axes_and_its_steps_in_memory():
    sch = s_tir.Schedule(conv2d())
    conv_schedule()(sch)
    kernel = outline(sch).kernel
    update = kernel.find("conv2d_nchw_update")
    tiles, *_, lanes = update.loops
    assert (tiles.kind, tiles.extent) == ("parallel", 2704)
    assert update.covers(tiles) == (Cover(0, 2, 2), Cover(1, 8, 4), Cover(2, 13, 2), Cover(3, 13, 2))
    assert update.offsets(lanes, update.block.writes[0], kernel.params[-1]).tolist() == [0, 1, 26, 27]
    assert lane_step(kernel, update, lanes) == {"conv2d_nchw": None, "x": None, "weight": 0}


def test_a_graph_knows_its_externs_and_dead_results():
    def body(bb, x):
        bb.emit(relax.call_dps_packed("my.function", [x], x.ty))
        return bb.emit(relax.op.sum(bb.emit_te(topi.nn.relu, x), axis=1))

    found = outline(module(body, (2, 3)))
    calls = [
        (node.kind, node.callee, node.shape, node.name in found.graph.live()) for node in found.graph.calls
    ]
    assert calls == [
        ("extern", "my.function", (2, 3), False),
        ("kernel", "relu", (2, 3), True),
        ("op", "relax.sum", (2,), True),
    ]
    assert found.externs == ("my.function",)


def test_a_bound_loop_keeps_its_thread():
    sch = s_tir.Schedule(conv2d())
    tags = ["blockIdx.x", "vthread.x", "threadIdx.y", "threadIdx.x"]
    for loop, tag in zip(sch.get_loops("conv2d_nchw"), tags, strict=False):
        sch.bind(loop, tag)
    loops = wire.copy(outline(sch)).kernel.find("conv2d_nchw").loops
    assert [(loop.kind, loop.thread) for loop in loops[:5]] == [
        *(("thread", t) for t in tags),
        ("serial", ""),
    ]


def test_a_launched_thread_is_a_bound_loop_too():
    @T.prim_func(s_tir=True)
    def fill(y: T.Buffer((8,), "float32")):
        i = T.launch_thread("threadIdx.x", 8)
        y[i] = 1.0

    (placed,) = outline(fill).kernel.blocks()
    (loop,) = placed.loops
    assert (loop.thread, loop.extent, placed.block.writes[0].indices) == ("threadIdx.x", 8, (loop.var,))
