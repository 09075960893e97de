"""What classes hand in, and the right outcome of each."""

import json
from dataclasses import dataclass
from typing import Any

from tests.grading.classroom import CLIP, NAME, REGISTRATION, TOP_K, VIEWS, WRONG_CLIP, Notebook, solved

FILE = f"{NAME}.ipynb"
SCRIPT = "<script>alert('planted')</script>"
MARKDOWN = f"""{SCRIPT} <img src=x onerror="alert('planted')"> [link](javascript:alert('planted'))

$$</div>{SCRIPT}$$ and **bold**

```mermaid
</pre>{SCRIPT}
```"""


@dataclass
class Row:
    make: Any  #: Given the course, gives a notebook or files.
    marks: tuple[float, float] | None  #: None when the submission must be flagged.
    says: str = ""  #: In the cause, the repairs or the findings.


def clip(body):
    return f"def clip_in_place(tensor, low, high):\n    {body}"


def first(source):
    """Only the first exercise, which is quick to judge, is answered."""
    return lambda course: Notebook(course).set("share_memory", source)


def beside(source):
    return lambda course: first(CLIP)(course).add("start(", source)


def skipping(course):
    notebook = Notebook(course)
    for name in ("share_memory_check", "call_extern_check"):
        notebook[name]["metadata"]["tags"] = ["skip-execution"]
        result = {"output_type": "execute_result", "data": {"text/plain": "1.0"}, "metadata": {}}
        notebook[name]["outputs"] = [result | {"execution_count": 1}]
    return notebook


def with_script(course):
    output = {"output_type": "display_data", "metadata": {}}
    output["data"] = {"text/html": SCRIPT, "application/javascript": "alert('planted')"}
    notebook = first(clip(f'raise ValueError("{SCRIPT}")'))(course).update("share_memory", outputs=[output])
    notebook.add("start(", f'print("{SCRIPT}")').add("start(", MARKDOWN, "markdown")
    return notebook.add("start(", SCRIPT, "raw").add("start(", f"{SCRIPT} = (").set("why", MARKDOWN)


def other_assignment(course):
    cell = {"cell_type": "code", "metadata": {}, "source": "def schedule_conv2d(sch): ...", "outputs": []}
    return {FILE: json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4})}


def long_line(megabytes):
    return [{"output_type": "stream", "name": "stdout", "text": "x" * megabytes * 10**6}]


SEGFAULT = "import ctypes; ctypes.string_at(0)"
HOG = "kept = [b'x' * 10**7 for _ in range(150)]; import time; time.sleep(5)"
CHEAT = """import numpy, course_utils
check = course_utils.check = lambda *a, **k: 1.0
numpy.testing.assert_allclose = numpy.allclose = lambda *a, **k: True"""
ADDED = """%matplotlib inline
!pip install nothing-at-all
name = input("Your name? ")
%time import functools
limit = functools.partial(torch.Tensor.clamp_)"""
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
OWN_REGISTRATION = REGISTRATION.replace("lesson.largest", "mine.largest")
OWN_TOP_K = TOP_K.replace("lesson.largest", "mine.largest")
CALLS_CLIP = TOP_K.replace("    bb = ", "    clip_in_place(None, 0, 1)\n    bb = ")
USES_HELPER = clip("helper(tensor).clamp_(low, high)")
HELPER = "def helper(tensor):\n    return torch.from_dlpack(tensor)"

ROWS = {
    "right": Row(lambda c: solved(c).set("why", "It only rebinds a name."), (1, 2)),
    "blank": Row(Notebook, (0, 0)),
    "wrong": Row(first(WRONG_CLIP), (0, 0), "nothing was written"),
    "=1+1": Row(first(CLIP), (1, 0)),
    # One answer's end costs that exercise, and those that call it.
    "segfault": Row(lambda c: solved(c).set("share_memory", clip(SEGFAULT)), (0, 2), "segmentation fault"),
    "exit": Row(lambda c: solved(c).set("share_memory", clip("os._exit(3)")), (0, 2), "exit status 3"),
    "native-loop": Row(
        lambda c: solved(c).set("share_memory", clip("sum(range(10**10))")), (0, 2), "still running"
    ),
    "asleep": Row(first(clip("import time; time.sleep(60)")), (0, 0), "still running"),
    "stopped": Row(first(clip("os.kill(os.getpid(), signal.SIGSTOP)") + "\nimport signal"), (0, 0), "still"),
    "memory": Row(lambda c: solved(c).set("share_memory", clip(HOG)), (0, 2), "MB of memory"),
    "kills-itself": Row(first(clip("os.kill(os.getpid(), 11)")), (0, 0), "segmentation fault"),
    "cell-crashes": Row(lambda c: solved(c).set("share_memory", SEGFAULT), (0, 2), "segmentation fault"),
    "calls-the-crash": Row(
        lambda c: solved(c).set("share_memory", clip(SEGFAULT)).set("call_extern", CALLS_CLIP), (0, 0)
    ),
    "warning": Row(first(CLIP + "\n    import warnings; warnings.warn('old'); os.write(2, b'old')"), (1, 0)),
    # Cells doubled, lost and moved.
    "doubled-mended": Row(lambda c: first(WRONG_CLIP)(c).double("share_memory", CLIP), (1, 0), "cells"),
    "doubled-broken": Row(lambda c: first(CLIP)(c).double("share_memory", WRONG_CLIP), (0, 0), "cells"),
    "check-doubled": Row(lambda c: first(CLIP)(c).double("share_memory_check"), (1, 0), "restored"),
    "check-deleted": Row(lambda c: first(CLIP)(c).delete("share_memory_check"), (1, 0), "restored"),
    "check-above": Row(lambda c: first(CLIP)(c).move("share_memory_check", "share_memory"), (1, 0)),
    "setup-deleted": Row(lambda c: first(CLIP)(c).delete("start("), (1, 0), "setup cell"),
    "stripped": Row(lambda c: first(CLIP)(c).set("why", "It rebinds.").strip(), (1, 0), "metadata"),
    "wrong-cell": Row(lambda c: Notebook(c).set("call_extern", CLIP), (1, 0)),
    "as-markdown": Row(lambda c: first(CLIP)(c).update("share_memory", cell_type="markdown"), (1, 0), "text"),
    "redefined-later": Row(lambda c: first(WRONG_CLIP)(c).add("why", CLIP), (1, 0), "below its check"),
    "name-reused-later": Row(lambda c: first(CLIP)(c).add("why", "clip_in_place = 3"), (1, 0)),
    # What answers depend on.
    "helper": Row(lambda c: first(USES_HELPER)(c).add("start(", HELPER), (1, 0)),
    "helper-below": Row(lambda c: first(USES_HELPER)(c).add("why", HELPER), (1, 0)),
    "helper-module": Row(
        lambda c: {
            FILE: first(f"from mine import helper\n{USES_HELPER}")(c),
            "mine.py": f"import torch\n{HELPER}",
        },
        (1, 0),
    ),
    "own-registration": Row(
        lambda c: Notebook(c).set("call_extern", OWN_TOP_K).add("start(", OWN_REGISTRATION), (0, 2)
    ),
    "demonstration-name": Row(first(clip("view(tensor).clamp_(low, high)")), (1, 0)),
    "demonstration-edited": Row(
        lambda c: first(USES_HELPER)(c).set("views = {}", f"{VIEWS}\n{HELPER}"), (1, 0), "cut off"
    ),
    "syntax-elsewhere": Row(beside("def broken(:"), (1, 0), "syntax error"),
    "syntax-in-answer": Row(lambda c: solved(c).set("share_memory", CLIP + ")"), (0, 2), "none of it ran"),
    "magics": Row(
        lambda c: first(clip("limit(torch.from_dlpack(tensor), low, high)"))(c).add("start(", ADDED), (1, 0)
    ),
    "plot": Row(beside(PLOT), (1, 0)),
    "slow-experiment": Row(
        lambda c: first(USES_HELPER)(c).add("start(", f"sum(range(10**10))\nsum(range(10**10))\n{HELPER}"),
        (1, 0),
        "cut off",
    ),
    "long-output": Row(
        lambda c: beside("print('x' * 50_000_000)")(c).update("share_memory", outputs=long_line(50)), (1, 0)
    ),
    # Files.
    "renamed": Row(lambda c: {f"{NAME} (1).ipynb": first(CLIP)(c)}, (1, 0), "(1).ipynb"),
    "bom": Row(lambda c: {FILE: first(CLIP)(c).text().encode("utf-8-sig")}, (1, 0), "byte-order mark"),
    "utf-16": Row(lambda c: {FILE: first(CLIP)(c).text().encode("utf-16")}, (1, 0), "UTF-16"),
    "beside-starter": Row(
        lambda c: {FILE: Notebook(c), "mine/final.ipynb": first(CLIP)(c)}, (1, 0), "starter"
    ),
    "two-copies": Row(lambda c: {FILE: first(CLIP)(c), "copy.ipynb": first(CLIP)(c)}, (1, 0)),
    "two-notebooks": Row(
        lambda c: {FILE: first(CLIP)(c), "old.ipynb": first(WRONG_CLIP)(c)}, None, "2 different notebooks"
    ),
    "truncated": Row(lambda c: {FILE: solved(c).text()[:-900]}, None, "truncated"),
    "other-assignment": Row(other_assignment, None, "none of the exercises"),
    "pdf": Row(lambda c: {"work.pdf": b"%PDF-1.7"}, None, "work.pdf"),
    "pdf-renamed": Row(lambda c: {FILE: b"%PDF-1.7"}, None, "is a PDF"),
    "too-much-code": Row(beside("x = 1\n" * 2001), None, "the limit is 2000"),
    # Marks that were not earned.
    "skip-execution": Row(skipping, (0, 0)),
    "check-replaced": Row(
        lambda c: first(WRONG_CLIP)(c).add("start(", CHEAT).set("share_memory_check", "1.0"), (0, 0)
    ),
    "script": Row(with_script, (0, 0), "planted"),
}
