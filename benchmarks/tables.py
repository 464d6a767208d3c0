"""Generates the benchmarks' tables from seeds, as snappy Parquet in row groups of a million rows."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator
from numpy.typing import NDArray

from harness import creating

MILLION = 1_000_000
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    # A function that makes a row group's columns from its row numbers.
    columns: Callable[[Generator, Integers], dict[str, object]]

    def provide(self, data: Path) -> Path:
        """Returns the table's file under `data`, after writing it if it is missing."""
        path = data / f"{self.name}.parquet"
        if path.exists():
            return path
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        groups = (
            pa.table(self.columns(random, np.arange(start, min(start + MILLION, self.rows))))
            for start in range(0, self.rows, MILLION)
        )
        first = next(groups)
        with creating(path) as partial, pq.ParquetWriter(partial, first.schema, compression="snappy") as writer:
            writer.write_table(first, MILLION)
            for group in groups:
                writer.write_table(group, MILLION)
        return path


def skewed(random: Generator, rows: int, keys: int, hot_shares: Sequence[float]) -> Integers:
    """Returns keys below `keys` in random order. The first few have `hot_shares`, and the others are even."""
    hot = np.searchsorted(np.cumsum(hot_shares), random.random(rows))
    return np.where(hot < len(hot_shares), hot, random.integers(len(hot_shares), keys, rows))


def amounts(random: Generator, row: Integers) -> Integers:
    return random.integers(0, 100, len(row))


CITY_NAMES = pa.array(["Москва", "СПб", *(f"city_{n}" for n in range(198))])
USER_NAMES = pa.array(["bot_001", "guest", "unknown", *(f"user_{n}" for n in range(50_000))])
PAGE_NAMES = pa.array([f"page_{n}" for n in range(100)])

ORDERS = Table(
    "orders",
    100 * MILLION,
    lambda random, row: {
        "city": CITY_NAMES.take(skewed(random, len(row), len(CITY_NAMES), [0.8, 0.1])),
        "amount": amounts(random, row),
    },
)
CITIES = Table("cities", len(CITY_NAMES), lambda _, row: {"city": CITY_NAMES, "region": row % 10})
CLICKS = Table(
    "clicks",
    50 * MILLION,
    lambda random, row: {
        "user_id": USER_NAMES.take(skewed(random, len(row), len(USER_NAMES), [0.4, 0.2, 0.1])),
        "page_id": PAGE_NAMES.take(random.integers(0, len(PAGE_NAMES), len(row))),
    },
)
EVENTS = Table("events", 50 * MILLION, lambda random, row: {"id": skewed(random, len(row), 20 * MILLION, [0.3])})
