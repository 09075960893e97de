"""Works out who is who: which student a sender, a group or a row of a sheet is. It touches no file."""
