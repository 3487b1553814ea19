"""The two ways in which a verb ends without a result."""


class InputError(ValueError):
    """The data, an option or a file is wrong. The command exits with status 2."""


class RunError(RuntimeError):
    """The input was sound but the run failed. The command exits with status 1."""
