"""How run.py fills .venv/. It runs before anything is installed, so it imports only the standard library."""


class InstallError(Exception):
    """An install has failed. The message is for the user, and says what to do."""
