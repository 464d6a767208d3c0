"""Finds, explains and fixes data skew in Apache Spark jobs.

`diagnose` names the hot key in an event log, and `profile` measures one in a table. `join`, `aggregate`, `window`,
`rebalance`, `sort` and `sql` stand in for PySpark's calls, and return the same rows without the straggler.
"""

from . import _native
from ._errors import (
    DeclinedError,
    InputError,
    NotRewrittenWarning,
    SkewWarning,
    StreamingError,
    UnskewError,
    UsageError,
)
from ._operators import aggregate, join, rebalance, sort, sql, window
from ._reports import Diagnosis, PartitionStats, Profile, Record, diagnose, partition_stats, profile

__version__: str = _native.VERSION

__all__ = [
    "DeclinedError",
    "Diagnosis",
    "InputError",
    "NotRewrittenWarning",
    "PartitionStats",
    "Profile",
    "Record",
    "SkewWarning",
    "StreamingError",
    "UnskewError",
    "UsageError",
    "aggregate",
    "diagnose",
    "join",
    "partition_stats",
    "profile",
    "rebalance",
    "sort",
    "sql",
    "window",
]
