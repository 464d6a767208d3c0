"""Cancels a Spark job that would never end, so that it is reported and the next job can run."""

import sys
import threading
from contextlib import contextmanager

# How long a job may run. A job takes about a second, but many times as long on a busy machine.
SECONDS = 120
# How long a cancelled job may take to stop before the JVM is killed.
GRACE_SECONDS = 60


@contextmanager
def deadline(spark, name, seconds=SECONDS):
    """Cancels Spark's jobs if the block runs out of time, and yields an Event that is set if it did."""
    ended, late = threading.Event(), threading.Event()

    def watch():
        if ended.wait(seconds):
            return
        late.set()
        # The jobs are cancelled repeatedly, because between two of a query's stages there is nothing to cancel.
        for _ in range(GRACE_SECONDS * 10):
            spark.sparkContext.cancelAllJobs()
            if ended.wait(0.1):
                return
        print(f"== {name}: the driver never ends the job, so Spark is stopped", file=sys.stderr, flush=True)
        spark.sparkContext._gateway.proc.kill()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield late
    finally:
        ended.set()
        watcher.join()
