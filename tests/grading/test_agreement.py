"""The mark that a notebook's checks show is the mark that grading gives."""

import io
import re
import zipfile

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from autograder.grading import workers
from autograder.grading.grader import Grader
from autograder.grading.marked import inert
from course_utils.grading.helper_files import helper_files
from course_utils.grading.reading import Cell, read_cells
from tests.grading.classroom import CLIP, NAME, TOP_K, WRONG_CLIP, Notebook, hand_in, solved, submit
from tests.grading.edits import CHANGES, EXPERIMENTS, HELPER, SLOW, SLOW_WAYS, USING, WAYS, picture, source_of
from tests.grading.submissions import FILE, USES_HELPER, clip, first
from tests.lms.downloads import collect

pytestmark = pytest.mark.timeout(1800)

EXERCISES = ("share_memory", "call_extern")
IMPORTS = "import time\nfrom course_utils import assess, solved"


@pytest.fixture
def judged(course):
    grader = Grader(course, NAME)
    return lambda work: workers.work(grader.prepare(submit(course, "a", work)).job)


def marks(outcome):
    assert not outcome.refusal and not outcome.fault
    return tuple(entry.score for entry in outcome.exercises)


def renamed(text, name):
    if isinstance(text, bytes):
        return text
    return re.sub(r"\bname", name.lower(), text.replace("NAME", name))


def needing(course, ways):
    """A solved notebook whose second answer needs a name from each of these ways, and its other files."""
    names = [f"ONE{number}" for number in range(len(ways))]
    answer = TOP_K.replace("    bb = ", USING.format(" * ".join(names) or 1))
    notebook, files, cells = solved(course).set("call_extern", answer).add("start(", IMPORTS), {}, []
    for name, way in zip(names, ways, strict=True):
        sources, beside = (WAYS | SLOW_WAYS)[way]
        cells += [renamed(source, name) for source in sources]
        files |= {renamed(path, name): renamed(content, name) for path, content in beside.items()}
    for source in reversed(cells):
        notebook.add("share_memory_check", source)
    return notebook, files


def test_every_way_to_define_a_name_is_followed(course, judged):
    notebook, files = needing(course, [*WAYS, *SLOW_WAYS])
    outcome = judged({FILE: notebook, **files})
    assert marks(outcome) == (1, 2), (outcome.notes, outcome.text)


@settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    ways=st.lists(st.sampled_from([*WAYS, *SLOW_WAYS]), min_size=1, max_size=4),
    experiments=st.lists(
        st.tuples(st.sampled_from(EXPERIMENTS), st.sampled_from(EXERCISES), st.booleans()), max_size=2
    ),
    changes=st.tuples(*[st.sampled_from(list(CHANGES))] * 2),
    is_right=st.booleans(),
    stripped=st.booleans(),
)
@example(
    ways=["mark"],
    experiments=[],
    changes=("redefined and checked later", "doubled"),
    is_right=True,
    stripped=False,
)
def test_ordinary_edits_leave_the_mark_alone(course, judged, ways, experiments, changes, is_right, stripped):
    notebook, files = needing(course, ways)
    if not is_right:
        notebook.set("call_extern", source_of(notebook, "call_extern").replace("softmax", "log_softmax"))
    for lines, name, is_inside in experiments:
        if is_inside:
            notebook.set(name, f"{source_of(notebook, name)}\n{lines}")
        else:
            notebook.add(name, lines)
    for change, name in zip(changes, EXERCISES, strict=True):
        CHANGES[change](notebook, name)
    outcome = judged({FILE: notebook.strip() if stripped else notebook, **files})
    assert marks(outcome) == (1, 2 * is_right), (outcome.notes, outcome.text)


def test_a_loop_under_the_answer_is_cut_off_alone_and_named(course, judged):
    outcome = judged(first(f"{CLIP}\nimport time\n{SLOW}\nprint(1)\n%timeit 1")(course))
    assert marks(outcome) == (1, 0)
    assert "line 4 (`for _ in range(120):`) was still running" in outcome.notes[0]
    assert "skipped line 6 (`print(1)`), line 7 (`%timeit 1`), as line 4 was cut off" in outcome.notes[1]


def test_many_experiments_that_crash_cost_no_mark(course, judged):
    notebook = first(f"helper = eval('torch.from_dlpack')\n{USES_HELPER}")(course)
    for number in range(25):
        notebook.add("start(", f"os._exit({number})")
    outcome = judged(notebook)
    assert marks(outcome) == (1, 0) and "time was running out" in outcome.notes[-1]


def test_solved_is_false_for_a_wrong_answer(course, judged):
    notebook, _ = needing(course, ["if solved"])
    outcome = judged(notebook.set("share_memory", WRONG_CLIP))
    assert marks(outcome) == (0, 0) and "ONE0" in outcome.text["call_extern"]


def test_a_cell_that_needs_one_below_it_runs_again(course, judged):
    notebook = first(USES_HELPER)(course).add("start(", "helper = views['torch']")
    assert marks(judged(notebook)) == (1, 0)


def test_a_check_may_be_given_another_function(course, judged):
    mine = CLIP.replace("clip_in_place", "mine")
    outcome = judged(Notebook(course).add("share_memory_check", f'{mine}\ncheck("share_memory", mine)'))
    assert marks(outcome) == (1, 0) and "graded with `mine`" in outcome.notes[0]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("helper = tvm.nd.array", "line 2, failed. `tvm.nd` is from an older TVM"),
        ("helper = 1 / 0", "line 2, failed: ZeroDivisionError"),
        ("%run forgotten.py", "line 2, failed: FileNotFoundError"),
        ("from lib.forgotten import helper", "line 2, failed: ModuleNotFoundError"),
    ],
)
def test_the_line_that_explains_a_failure_comes_first(course, judged, line, says):
    outcome = judged(first(USES_HELPER)(course).add("start(", f"print(1 / 0)\n{line}"))
    assert says in outcome.exercises[0].findings[0].message


def test_a_line_that_explains_nothing_is_not_blamed(course, judged):
    outcome = judged(first(f"from torch import from_dlpack, nonsense\n{clip('from_dlpack(tensor)')}")(course))
    assert "nothing was written" in outcome.exercises[0].findings[0].message


@pytest.mark.parametrize("kilobytes", [1, 600])
def test_an_inline_picture_is_no_text_and_is_shown(course, kilobytes):
    cells = read_cells(Notebook(course).set("why", f"See {picture(kilobytes)}").text().encode())[0]
    assert inert(cells[-2]).count('<img src="data:image/png;base64,iVBO') == 1


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    "upload",
    [
        lambda notebook: {f"a/{FILE}": notebook, "a/lib/helper.py": HELPER},
        lambda notebook: {"a_101_5001_all.zip": zipped({f"w/{FILE}": notebook, "w/lib/helper.py": HELPER})},
        lambda notebook: {
            f"a_101_5001_{FILE}": notebook,
            "a_101_5002_lib.zip": zipped({"lib/helper.py": HELPER}),
        },
        lambda notebook: {f"a/{FILE}": notebook, "a/lib/helper-1.py": HELPER},
    ],
    ids=["folder", "one zip", "a zip beside the notebook", "uploaded twice"],
)
def test_a_helper_in_a_subfolder_comes_through_intake(course, tmp_path, upload):
    notebook = first(f"from lib.helper import NAME\n{CLIP}")(course).text()
    (student,) = collect(hand_in(tmp_path / "in", upload(notebook)), course, NAME).students
    assert Grader(course, NAME).prepare(course.root / "submitted" / student / NAME).job.files == {
        "lib/helper.py": HELPER
    }


def test_only_what_the_code_names_is_taken_and_no_link(tmp_path):
    files = dict.fromkeys(["work/a.ipynb", "lib/up.py", "work/venv/lib/up.py", "work/notes.txt"], "")
    top = hand_in(tmp_path / "top", files | {"work/large.npy": bytes(20_000_001)})
    (tmp_path / "secret.py").write_text("")
    (top / "work/secret.py").symlink_to(tmp_path / "secret.py")
    code = "sys.path.append('../lib')\nimport up, secret\nnp.load('large.npy')"
    found = helper_files(top / "work/a.ipynb", [Cell("code", code)], top)
    assert (list(found.code), found.data) == (["../lib/up.py"], {})
    assert "large.npy is past the limit" in found.repairs[0]


def test_a_helper_above_the_notebook_is_found(course, judged):
    notebook = first(f"import sys\nsys.path.append('..')\nfrom mine import helper\n{USES_HELPER}")(course)
    files = {f"work/{FILE}": notebook, "mine.py": "from torch import from_dlpack as helper"}
    assert marks(judged(files)) == (1, 0)
