"""Works out from the facts whose each upload is, when it came, and which attempt counts.

Nothing here reads or writes a file, and nothing that it finds is kept. So a fact that comes late has the
same effect as one that came first.
"""
