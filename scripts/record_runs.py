#!/usr/bin/env python3
"""Record the cases in tests/data/recorded that belong to the installed PySpark version.

Needs Java and the zstd command. Run it once each with PySpark 3.3, 3.5 and 4.3.
The Delta and Iceberg cases need the JARs that `scripts/test --install` fetches.
A table is written only if its folder is missing; after changing one, delete it and record its cases again.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyspark

from record import cases, connectors, launchers, logs, runner, stragglers, truth
from record.cases import RecordedCase

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "data" / "recorded"
CASES = [*cases.CASES, *connectors.CASES, *launchers.CASES, *stragglers.CASES]


def record(case: RecordedCase, temp: Path) -> None:
    # The planted keys are counted in a separate application, which also warms the JVM for the recorded one.
    with runner.session_with_tables(case, OUTPUT / "warehouse", temp) as spark:
        planted = truth.count(spark, case)
    if case.control:
        truth.check_control(case, runner.run(case.control, temp))
    run = runner.run(case, temp)
    name = run.app_id + (".zstd.inprogress" if case.snapshot else ".zstd")
    expected = {"spark": pyspark.__version__, "log": name, "about": case.about, **truth.derive(case, planted, run)}
    if case.catalog:
        expected["tables"] = {entry.name: entry.folder for entry in case.catalog}
    compressed = logs.compress(logs.scrub(run.snapshot or run.log, temp))

    folder = OUTPUT / case.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / name).write_bytes(compressed)
    (folder / "truth.json").write_text(json.dumps(expected, indent=2) + "\n", encoding="utf-8")


def main() -> int:
    available = {case.name: case for case in CASES if pyspark.__version__.startswith(case.spark + ".")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {', '.join(available)}")
    names = parser.parse_args().cases or list(available)
    if not available:
        parser.error(f"no case is recorded with PySpark {pyspark.__version__}")
    if unknown := [name for name in names if name not in available]:
        parser.error(f"not a case for PySpark {pyspark.__version__}: {', '.join(unknown)}")

    failed = False
    # The folder's path is kept short, because plans cut a scan's location at 100 characters, and a cut path could not
    # be scrubbed.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        temp = Path(folder).resolve()
        runner.prepare(temp)
        for name in names:
            print(name, flush=True)
            try:
                record(available[name], temp)
            except logs.BadRecording as error:
                print(f"  not kept: {error}", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
