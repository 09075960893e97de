"""12-compiler: passes on graphs and on loops, a memory planner, and the tools that find a miscompile."""

from .cleaning import drop_dead_code, merge_repeats, shorten_chains
from .fusion import fusion_groups
from .gelu import fast_gelu
from .hunting import first_bad_pass, shrink_graph
from .loops import may_swap, whole_vectors
from .memory import live_ranges, plan_arena

__all__ = [
    "drop_dead_code",
    "fast_gelu",
    "first_bad_pass",
    "fusion_groups",
    "live_ranges",
    "may_swap",
    "merge_repeats",
    "plan_arena",
    "shorten_chains",
    "shrink_graph",
    "whole_vectors",
]
