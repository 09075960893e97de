"""A notebook's process as the grader sees it, which does not take the process's word where it need not."""

import mmap
from dataclasses import replace
from typing import Any

import numpy as np

from course_utils.diagnose.externs import ANSWER_PREFIX
from course_utils.grading.holding import Held
from course_utils.grading.jobs import Job
from course_utils.grading.reach import Reach
from course_utils.judge.messages import Call, Called
from course_utils.processes.launch import Tree
from course_utils.processes.process import Limits, Process

#: Bytes that Python and a library may touch in any call.
_NOISE = 1 << 20
_MOST_TRIES = 3


class NotebookProcess(Process):
    def __init__(self, tree: Tree, job: Job) -> None:
        super().__init__(tree.reader, tree.writer)
        self._tree, self._job = tree, job

    def usage(self) -> tuple[float, int]:
        return self._tree.usage()

    def kill(self) -> int:
        self._tree.close()
        return 0

    def ask(self, request: Any, limits: Limits) -> Any:
        """Raises `Held` too."""
        reply = self._tree.ask(request, limits)
        if isinstance(reply, Reach):
            raise Held(reply, self._job)
        if isinstance(request, Call) and isinstance(reply, Called) and request.name.startswith(ANSWER_PREFIX):
            return replace(reply, allocated=self._allocated(request, reply.allocated, limits))
        return reply

    def _allocated(self, call: Call, claimed: int, limits: Limits) -> int:
        """The bytes of temporaries, by the new pages that the kernel gives the process in a further call.

        A library may repack the inputs, so this shows only temporaries that are well above their size.
        """
        *inputs, output = [arg.nbytes for arg in call.args if isinstance(arg, np.ndarray)] or [0]
        slack, touched = 2 * sum(inputs) + _NOISE, list[int]()
        if output <= slack or claimed > slack:
            return claimed
        # The kernel's own housekeeping can add pages to one try.
        while len(touched) < _MOST_TRIES:
            self.ask(("stage", call), limits)
            before = self._tree.page_faults()
            self.ask(("repeat",), limits)
            touched.append((self._tree.page_faults() - before) * mmap.PAGESIZE)
            if touched[-1] <= slack:
                return claimed
        return min(touched)
