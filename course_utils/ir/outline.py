"""A whole IRModule as plain data."""

from dataclasses import dataclass

from course_utils.ir.graph import Graph
from course_utils.ir.loops import Kernel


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
