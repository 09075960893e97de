"""The `loopcraft` command. Subcommands load on demand, because TVM and PyTorch take seconds to import."""

import atexit
import gc
import pkgutil
import sys

import click

from autograder.terminal import explained

# jsonschema, which nbformat loads, would spend a second or two on this optional checker of web addresses.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]

#: Students have `check`, `lab` and `update` too, so those live in their package.
_COMMANDS = {
    "init": "autograder.commands.kit:init",
    "upgrade": "autograder.commands.kit:upgrade",
    "demo": "autograder.commands.kit:run_demo",
    "train": "autograder.commands.kit:train",
    "new": "autograder.commands.lessons:new",
    "build": "autograder.commands.lessons:build",
    "verify": "autograder.commands.lessons:verify",
    "reworded": "autograder.commands.lessons:reworded",
    "bundle": "autograder.commands.publishing:bundle",
    "site": "autograder.commands.publishing:site",
    "gradescope": "autograder.commands.publishing:gradescope",
    "roster": "autograder.commands.term:roster",
    "due": "autograder.commands.term:due",
    "excuse": "autograder.commands.term:excuse",
    "attempt": "autograder.commands.term:attempt",
    "restore": "autograder.commands.term:restore",
    "marking": "autograder.commands.marking:marking",
    "enter": "autograder.commands.marking:enter",
    "status": "autograder.commands.reports:status",
    "export": "autograder.commands.reports:export",
    "similar": "autograder.commands.reports:similar",
    "leaderboard": "autograder.commands.reports:leaderboard",
    "quiz": "autograder.commands.quiz:quiz",
    "grade": "autograder.commands.grade:command",
    "doctor": "autograder.commands.doctor:command",
    "check": "course_utils.launcher.check:command",
    "lab": "course_utils.launcher.lab:command",
    "update": "course_utils.launcher.update:command",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        with explained():
            return super().invoke(ctx)


@click.group(cls=_Commands)
@click.version_option(package_name="loopcraft")
def main() -> None:
    """Build, grade and publish a course on machine-learning compilation."""
    # A term is a million small objects, which Python's collector would go through many times, and at exit.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
