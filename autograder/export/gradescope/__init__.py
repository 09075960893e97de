"""The autograder zip for Gradescope: `packing` makes it, and `run` is what it runs there."""
