"""The one exception that is shown to users as a message, never as a traceback."""


class UserError(ValueError):
    """Something that the user can mend. The message names the cause and the mend."""


def describe_error(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
