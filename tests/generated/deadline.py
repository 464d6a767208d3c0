"""Ends a job that would never end, so that it is reported and the next one can run."""

import sys
import threading
from contextlib import contextmanager

# A job takes about a second, but many times that on a busy machine.
SECONDS = 120
# How long a cancelled job may take to give up.
GRACE_SECONDS = 60


@contextmanager
def deadline(spark, name, seconds=SECONDS):
    """Gives an Event, which is set if the block ran out of time."""
    ended, late = threading.Event(), threading.Event()

    def watch():
        if ended.wait(seconds):
            return
        late.set()
        # Between two of a query's stages there is nothing to cancel, so once is not enough.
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
