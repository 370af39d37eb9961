"""The command line: one module for each subcommand, which only calls the other packages and prints."""

from eddyline_worker.cli.dispatch import main

__all__ = ["main"]
