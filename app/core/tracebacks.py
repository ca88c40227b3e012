"""An exception that one of its own frames refers to is a reference cycle, and those frames hold a request's body."""


def release_frames(error: BaseException | None) -> None:
    """For an error that has been dealt with, and those that led to it."""
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__
