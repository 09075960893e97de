"""Shares the waiting answers among the markers. An answer that has been handed out stays with its marker."""

import math
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Split:
    markers: list[str] = field(default_factory=list)
    given: dict[str, str] = field(default_factory=dict)  #: Each answer's marker, also after it is marked.

    def with_answers(self, waiting: list[str], markers: list[str]) -> "Split":
        """`waiting` is in order of question. Markers get runs of it, so each has few questions to learn."""
        given = self.given if {*markers} == {*self.markers} else self._kept(waiting, markers)
        new, load = [key for key in waiting if key not in given], Counter(given.values())
        takers = []
        for _ in new:
            takers.append(min(markers, key=load.__getitem__))
            load[takers[-1]] += 1
        return Split(markers, given | dict(zip(new, sorted(takers, key=markers.index), strict=True)))

    def _kept(self, waiting: list[str], markers: list[str]) -> dict[str, str]:
        """When the markers change, each keeps an even share of what waits, from the top of their page."""
        kept: dict[str, str] = {}
        own = {marker: [key for key in waiting if self.given.get(key) == marker] for marker in markers}
        for rank, marker in enumerate(sorted(markers, key=lambda marker: -len(own[marker]))):
            kept |= dict.fromkeys(own[marker][: math.ceil((len(waiting) - rank) / len(markers))], marker)
        return kept
