"""Remakes the network's weights from MNIST or Fashion-MNIST."""

import click


class DataError(click.ClickException):
    """The data is missing, damaged or not what the network takes."""
