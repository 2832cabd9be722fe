"""The one exception that memlib raises on purpose."""


class MemlibError(ValueError):
    """Bad input. The message names the cause and the remedy, and is all that the command line prints."""
