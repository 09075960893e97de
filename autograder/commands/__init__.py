"""The `loopcraft` commands, by task. They parse and print, and import what is slow only when they run."""
