"""The exception for errors that the user can fix."""


class UserError(ValueError):
    """An invalid input or setting. The message is one line, with the cause and the remedy."""


def summarize_error(error: BaseException) -> str:
    """Shorten an exception for a table cell or a one-line message.

    Args:
      error: any exception.

    Returns:
      The first line of its message, or the name of its type if the message is empty.
    """
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
