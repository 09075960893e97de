import pytest

from autograder.course import Course


@pytest.fixture
def course(tmp_path):
    root = tmp_path / "course"
    for name, title in [("01-lab", "Tensors by hand"), ("02-next", "Schedules")]:
        (root / "solutions" / name).mkdir(parents=True)
        (root / "solutions" / name / "lesson.md").write_text(f"# {title}\n")
    (root / "loopcraft.toml").write_text("")
    return Course(root)
