"""The instructor's package: building, grading and publishing the course."""

import sys

from autograder.moved import Forwarder

sys.meta_path.insert(0, Forwarder())
