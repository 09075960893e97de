"""Plain data in, HTML and text out. Nothing here imports TVM."""
