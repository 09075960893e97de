"""From what was observed to its cause. A rule that does not fit says nothing: no cause is guessed."""
