"""The kinds of Go's errors that have no built-in exception. The extension finds them by name."""


class CheckpointError(ValueError):
    """A file is damaged, cut short, too new, or no checkpoint. The message says which."""
