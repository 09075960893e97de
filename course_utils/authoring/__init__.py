"""What a lesson's checks, sample answers and questions are written with. docs/authoring.md lists them."""

from course_utils.authoring import stock_cases, tensorizing
from course_utils.authoring.answers import right, wrong
from course_utils.authoring.lesson import runs_in_extern, term_settings, towards
from course_utils.authoring.questions import ask, crossed, mistaken, printed, question, which
from course_utils.diagnose import blocks, layers
from course_utils.diagnose.mistakes import Mistake, MistakeTable
from course_utils.diagnose.numbers import alike, as_numbers, differs, same
from course_utils.diagnose.reference import Layer, as_torch
from course_utils.ir.loops import Kernel, Placed
from course_utils.ir.outline import Graph, Node
from course_utils.ir.read_kernel import find_all
from course_utils.ir.read_module import outline
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.calling import explained, note, passes_made
from course_utils.judge.cases import Case, Draw, Invocation, case
from course_utils.judge.exercise import exercise
from course_utils.judge.forms import (
    Answer,
    Compiled,
    Extern,
    Form,
    Given,
    Module,
    Scheduled,
    Simulated,
    Tensors,
    Value,
    WrongResult,
    module_artefact,
)
from course_utils.judge.messages import Artefact, Build
from course_utils.report import FailingCase, Finding, LessonPicture, Property
from course_utils.structure.comparing import compare, compare_tiling
from course_utils.structure.costs import KernelCost, SumCost, costs
from course_utils.structure.lanes import vector_lanes
from course_utils.structure.target_nests import block, loop, nest, target

__all__ = [
    "Answer",
    "Artefact",
    "Attempt",
    "Build",
    "Case",
    "Compiled",
    "Draw",
    "Extern",
    "FailingCase",
    "Finding",
    "Form",
    "Given",
    "Graph",
    "Invocation",
    "Kernel",
    "KernelCost",
    "Layer",
    "LessonPicture",
    "Mistake",
    "MistakeTable",
    "Module",
    "Node",
    "Placed",
    "Property",
    "Scheduled",
    "Simulated",
    "SumCost",
    "Tensors",
    "Value",
    "Wrong",
    "WrongResult",
    "alike",
    "as_numbers",
    "as_torch",
    "ask",
    "block",
    "blocks",
    "case",
    "compare",
    "compare_tiling",
    "costs",
    "crossed",
    "differs",
    "exercise",
    "explained",
    "find_all",
    "layers",
    "loop",
    "mistaken",
    "module_artefact",
    "nest",
    "note",
    "outline",
    "passes_made",
    "printed",
    "question",
    "right",
    "runs_in_extern",
    "same",
    "stock_cases",
    "target",
    "tensorizing",
    "term_settings",
    "towards",
    "vector_lanes",
    "which",
    "wrong",
]
