"""The commands that students have too: `lab` and `doctor`. They work even when TVM can't be imported."""
