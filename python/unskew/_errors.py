"""The package's exceptions and warnings."""


class UnskewError(Exception):
    """The parent of the package's errors."""


class UsageError(UnskewError):
    """An argument is wrong."""


class StreamingError(UsageError):
    """The DataFrame is a stream."""


class InputError(UnskewError):
    """A log or a table cannot be read."""


class DeclinedError(UnskewError):
    """The remedy that was asked for cannot be applied safely."""


class NotRewrittenWarning(UserWarning):
    """An operator runs as the plain call, though it may be skewed."""


class SkewWarning(UserWarning):
    """The largest partition holds over ten times the mean."""
