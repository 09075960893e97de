"""Reads a class's work, however it was downloaded, into uploads. It does not decide whose they are."""
