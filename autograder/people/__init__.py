"""Works out who is who: which student a sender, a group or a row of a sheet is.

Nothing here reads or writes a file. So a fact that comes late has the same effect as one that came first.
"""
