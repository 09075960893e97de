"""Pipelines with a planted miscompile. A seed decides which pass is wrong, and what sets it off."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .dag import Dag, Operation, evaluate, keep_only, random_dag

_KINDS = ("relu", "tanh", "negative", "add", "subtract", "multiply", "softmax", "permute_dims")


class Suspect:
    """A graph, and a pipeline of `count` passes that miscompiles it."""

    def __init__(self, seed: int, count: int = 200, calls: int = 400) -> None:
        if count < 1 or calls < 3:
            raise ValueError("A fault needs at least one pass to be in, and three calls to act on.")
        rng = np.random.default_rng(seed)
        self.count = count
        self._passes = [_harmless(int(rng.integers(calls))) for _ in range(count)]
        place = rng.integers(count)
        while True:  # Some faults would not show in the results, so another is drawn.
            self.dag = random_dag(rng, calls, _KINDS, reach=12)
            chain = _any_chain(rng, self.dag)
            self._passes[place] = _skipping([op.kind for op in chain])
            if self.fails(keep_only(self.dag, [op.name for op in chain])) and self.fails(self.dag):
                break

    def after(self, passes: int, dag: Dag | None = None) -> Dag:
        """Gives the graph, or another one, as the first so many passes leave it."""
        if not 0 <= passes <= self.count:
            raise ValueError(f"The pipeline can run from 0 to {self.count} passes, and not {passes}.")
        dag = dag or self.dag
        for one in self._passes[:passes]:
            dag = one(dag)
        return dag

    def works(self, passes: int) -> bool:
        """Whether the graph still gives the right results after the first so many passes."""
        return _agree(self.dag, self.after(passes))

    def fails(self, dag: Dag) -> bool:
        """Whether the whole pipeline miscompiles this graph."""
        if not isinstance(dag, Dag):
            raise TypeError(
                f"`fails` takes a Dag, such as `keep_only` gives, and not a {type(dag).__name__}."
            )
        return not _agree(dag, self.after(self.count, dag))


def _agree(one: Dag, other: Dag) -> bool:
    with np.errstate(all="ignore"):
        pairs = zip(evaluate(one), evaluate(other), strict=True)
        return all(np.allclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True) for a, b in pairs)


def _any_chain(rng: np.random.Generator, dag: Dag) -> list[Operation]:
    """Picks up to three calls, each of which is the first operand of the one before it in the list."""
    chain = [dag.calls[rng.integers(len(dag.calls))]]
    while len(chain) < 3 and (source := dag[chain[-1].inputs[0]]).is_call:
        chain.append(source)
    return chain


def _skipping(kinds: list[str]) -> Callable[[Dag], Dag]:
    """Makes the wrong pass. Where calls of these kinds read one another, it skips the one in the middle."""

    def rewritten(dag: Dag, op: Operation) -> Operation:
        for middle in (dag[name] for name in op.inputs):
            for source in (dag[name] for name in middle.inputs):
                if [op.kind, middle.kind, source.kind] == kinds:
                    return replace(op, inputs=[source.name if n == middle.name else n for n in op.inputs])
        return op

    return lambda dag: Dag([rewritten(dag, op) for op in dag.ops], dag.outputs)


def _harmless(place: int) -> Callable[[Dag], Dag]:
    """Makes a pass that swaps the operands of one sum or product."""

    def swap(dag: Dag) -> Dag:
        at = place % (len(dag.ops) or 1)
        if not dag.ops or (op := dag.ops[at]).kind not in ("add", "multiply"):
            return dag
        return Dag([*dag.ops[:at], replace(op, inputs=op.inputs[::-1]), *dag.ops[at + 1 :]], dag.outputs)

    return swap
