"""The earlier home of `autograder.store`."""

import sys

from autograder import store

sys.modules[__name__] = store
