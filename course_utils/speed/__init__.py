"""The workbench of the lesson on speed: the CPU, the kernels to schedule, the peers, and the search."""
