"""Failures that the user can act on. The command line prints them as one line, with no traceback."""


class EddylineError(Exception):
    """The command could not do its job."""

    exit_code = 1


class UsageError(EddylineError):
    """The command or its settings are wrong."""

    exit_code = 2


class TryLaterError(Exception):
    """A service is away for now. Nothing is wrong with the data, so the same work is tried again."""


class SchemaAccessError(TryLaterError):
    """A Schema Registry denies having a schema, but may only be hiding it from this user."""
