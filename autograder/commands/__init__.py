"""One module for each `loopcraft` command, named after it and holding a click `command`."""
