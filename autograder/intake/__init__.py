"""Brings a class's work, however it was downloaded, into nbgrader's submitted/<student>/<assignment>/."""

from autograder.intake.collecting import Intake, collect, recall
from autograder.intake.identity import Identity

__all__ = ["Identity", "Intake", "collect", "recall"]
