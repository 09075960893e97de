"""Installs the checkout and its pins into the environment of this Python, which has its own PyTorch."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    sys.path.insert(0, str(ROOT))
    from course_utils.installer.environment import Environment
    from course_utils.installer.project import Project
    from course_utils.installer.tools import Progress, Tools

    environment, project = Environment(Path(sys.prefix)), Project(ROOT)
    tools = Tools(environment, ROOT, Progress(environment.log), compile=False)
    tools.fetch_uv()
    tools.install([pin for pin in project.requirements(project.extras) if not pin.startswith("torch==")])
    tools.install(["--no-deps", "--editable", "."])


if __name__ == "__main__":
    main()
