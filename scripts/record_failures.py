#!/usr/bin/env python3
"""Record the logs in tests/data/failures for the installed PySpark: runs of one job that end well or badly.

Needs Java and the zstd command. Run it once each with PySpark 3.5 and 4.3, on a machine that is otherwise idle.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark

from record import logs

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "failures"
# The first of the healthy runs has a cold JVM.
FINISHING = [*(f"healthy{number}" for number in range(11)), "skewed", "salted", "beside_a_cache", "previewed"]
FINISHING += ["two_turns"]
# `killed` ends the JVM, so it comes last.
FAILING = ["driver_throws", "task_throws", "out_of_memory", "killed"]


def main() -> None:
    output = OUTPUT / ".".join(pyspark.__version__.split(".")[:2])
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        temp = Path(folder).resolve()
        command = [sys.executable, "-m", "record.failing_job", str(temp), *FINISHING, *FAILING]
        variables = os.environ | {"PYTHONPATH": str(logs.SCRIPTS), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_USER": "spark"}
        done = subprocess.run(command, cwd=temp, env=variables, stdout=subprocess.PIPE, encoding="utf-8", check=False)
        logs.require(done.stdout.split() == FAILING, f"the runs that failed were: {done.stdout}")
        shutil.rmtree(output, ignore_errors=True)
        for name in [*FINISHING, *FAILING]:
            (log,) = (temp / name).glob("[!.]*")
            # Spark puts the codec's name ahead of the ending of an unfinished log.
            target = output / name / f"{log.stem}.zstd{log.suffix}"
            target.parent.mkdir(parents=True)
            target.write_bytes(logs.compress(logs.scrub(logs.read(log), temp)))


if __name__ == "__main__":
    main()
