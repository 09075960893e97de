"""All that a lesson's checks, helpers and sample answers import from the engine. See docs/authors.md."""

from course_utils import device, extras, hub
from course_utils.authoring import single_layers
from course_utils.authoring.answers import right, wrong
from course_utils.authoring.network import cnn_case, cnn_cases, pytorch_baseline, secret_cnn_cases
from course_utils.authoring.observing import ErrorRule, explained, passes_made
from course_utils.authoring.schedules import towards
from course_utils.authoring.single_layers import (
    conv_cases,
    dense_case,
    dense_cases,
    secret_conv_cases,
    secret_dense_cases,
    with_mistakes,
)
from course_utils.authoring.spec import Draw, LessonError, Spec, case, exercise, sizes, term_settings
from course_utils.diagnose import blocks, flow, layers
from course_utils.diagnose.layers import IMAGE_AXES, cnn
from course_utils.diagnose.numbers import differs, region, same
from course_utils.diagnose.reference import Compute, Layer, Mistake, as_torch, evaluate, first_match, suppose
from course_utils.gpu.simulator import simulate
from course_utils.ir.graph import Graph, Node
from course_utils.ir.loops import Cover, Kernel, Placed
from course_utils.ir.read_graph import bindings, tensor_type
from course_utils.ir.read_module import outline
from course_utils.ir.read_trace import changes_program, replay, trace_data
from course_utils.ir.walk import find_all
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.exercise import Case, Cases, Invocation, signed
from course_utils.judge.externs import runs_in_extern
from course_utils.judge.forms import (
    Answer,
    Compiled,
    Extern,
    Form,
    Given,
    Module,
    Scheduled,
    Tensors,
    Value,
    WrongResult,
    module_artefact,
)
from course_utils.judge.instruments import as_allocated
from course_utils.judge.messages import Artefact, Build
from course_utils.judge.registers import Tile, lanes_of, places, tile_of, turns, vector_lanes
from course_utils.judge.simulated import Simulated
from course_utils.judge.structure import compare, compare_tiling, contiguous_lanes
from course_utils.judge.target_nests import Spec as Nest
from course_utils.judge.target_nests import block, loop, nest, target
from course_utils.judge.watched import Event, Watched
from course_utils.model import WEIGHT_SHAPES, Weights, random_weights, torch_cnn
from course_utils.processes.process import Limits
from course_utils.render.charts import duration
from course_utils.render.speed import search_view
from course_utils.report import Finding, Property
from course_utils.resnet import Block, randomised
from course_utils.simulation import Device, Simulation
from course_utils.speed.cpu import vector_unit
from course_utils.speed.peers import missing
from course_utils.timing import compare as compare_times
from course_utils.timing import compiled, host_target

__all__ = [
    "Answer",
    "Artefact",
    "Attempt",
    "Block",
    "Build",
    "Case",
    "Cases",
    "Compiled",
    "Compute",
    "Cover",
    "Device",
    "Draw",
    "ErrorRule",
    "Event",
    "Extern",
    "Finding",
    "Form",
    "Given",
    "Graph",
    "IMAGE_AXES",
    "Invocation",
    "Kernel",
    "Layer",
    "LessonError",
    "Limits",
    "Mistake",
    "Module",
    "Nest",
    "Node",
    "Placed",
    "Property",
    "Scheduled",
    "Simulated",
    "Simulation",
    "Spec",
    "Tensors",
    "Tile",
    "Value",
    "WEIGHT_SHAPES",
    "Watched",
    "Weights",
    "Wrong",
    "WrongResult",
    "as_allocated",
    "as_torch",
    "bindings",
    "block",
    "blocks",
    "case",
    "changes_program",
    "cnn",
    "cnn_case",
    "cnn_cases",
    "compare",
    "compare_tiling",
    "compare_times",
    "compiled",
    "contiguous_lanes",
    "conv_cases",
    "dense_case",
    "dense_cases",
    "device",
    "differs",
    "duration",
    "evaluate",
    "exercise",
    "explained",
    "extras",
    "find_all",
    "first_match",
    "flow",
    "host_target",
    "hub",
    "lanes_of",
    "layers",
    "loop",
    "missing",
    "module_artefact",
    "nest",
    "outline",
    "passes_made",
    "places",
    "pytorch_baseline",
    "random_weights",
    "randomised",
    "region",
    "replay",
    "right",
    "runs_in_extern",
    "same",
    "search_view",
    "secret_cnn_cases",
    "secret_conv_cases",
    "secret_dense_cases",
    "signed",
    "simulate",
    "single_layers",
    "sizes",
    "suppose",
    "target",
    "tensor_type",
    "term_settings",
    "tile_of",
    "torch_cnn",
    "towards",
    "trace_data",
    "turns",
    "vector_lanes",
    "vector_unit",
    "with_mistakes",
    "wrong",
]
