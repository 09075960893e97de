"""TVM objects as plain data.

`index`, `loops`, `graph` and `outline` hold the data and need no TVM. The `read_*` modules make it, and
with `probe` they are the only code that walks TVM's IR.
"""
