"""The exception that users see as a message, never as a traceback."""


class UserError(ValueError):
    """An error that the user can fix. Its message says what happened and what to do."""


def describe_error(error: UserError | OSError) -> str:
    """The message to show for an error. That of an ``OSError`` includes the file name, if there is one."""
    if isinstance(error, UserError):
        return str(error)
    message = str(error.strerror or error)
    return f"{message}: {error.filename}" if error.filename else message
