"""A whole IRModule as plain data: each Relax function's dataflow graph, and each kernel's loops."""

from dataclasses import dataclass, field
from typing import Literal

from course_utils.ir.loops import Kernel, Shape

#: kernel: `call_tir`; extern: a registered function; op: a Relax operator; function: another Relax
#: function of the module; alias: a rename, a tuple or one of its items.
NodeKind = Literal["input", "const", "kernel", "extern", "op", "function", "alias"]


@dataclass(frozen=True)
class Node:
    """One value. `name` is unique within its graph, and `inputs` holds names."""

    name: str
    kind: NodeKind
    callee: str = ""  #: Such as `conv2d`, `my.relu` or `relax.nn.relu`.
    inputs: tuple[str, ...] = ()
    shape: Shape | None = None  #: None when it is unknown, or the value is no tensor.
    dtype: str = ""
    backend: str = ""  #: The `Codegen` attribute of a called function.
    attrs: dict[str, str] = field(default_factory=dict)  #: An operator's attributes, as text.
    sizes: tuple[int, ...] = ()  #: The bytes of each tensor that it holds, where their shapes are numbers.

    @property
    def is_call(self) -> bool:
        return self.kind in ("kernel", "extern", "op", "function")


@dataclass(frozen=True)
class Graph:
    """Nodes stand in the order in which they are computed."""

    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def calls(self) -> list[Node]:
        return [node for node in self.nodes if node.is_call]

    @property
    def live_calls(self) -> list[Node]:
        """The calls whose values reach the output."""
        live = self.live()
        return [node for node in self.calls if node.name in live]

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def users(self, name: str) -> list[Node]:
        """The nodes that read this one."""
        return [node for node in self.nodes if name in node.inputs]

    def sources(self, *names: str) -> set[str]:
        """Names these nodes, and all the nodes that they are computed from."""
        reached = set(names)
        for node in reversed(self.nodes):
            if node.name in reached:
                reached.update(node.inputs)
        return reached

    def live(self) -> set[str]:
        """The nodes whose values reach the output."""
        return self.sources(*self.outputs)


@dataclass(frozen=True)
class Outline:
    graphs: dict[str, Graph]
    kernels: dict[str, Kernel]
    entry: str  #: `main`, or the module's only function; empty when there is neither.
    externs: tuple[str, ...] = ()  #: Registered functions that Relax code names.
    outside_calls: tuple[str, ...] = ()  #: Any other way out of the module, such as `T.call_extern`.
    ill_formed: str = ""  #: Why TVM finds the module ill-formed.

    @property
    def graph(self) -> Graph | None:
        """The entry, when it is a Relax function."""
        return self.graphs.get(self.entry)

    @property
    def kernel(self) -> Kernel | None:
        """The entry, when it is a PrimFunc."""
        return self.kernels.get(self.entry)
