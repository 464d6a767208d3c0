"""dbt projects, run by dbt itself with its session method."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from record import logs
from record.cases import short_receipt
from record.jobs import SCALED, SCALED_SKEW, Recording, StandaloneJob
from record.jobs_plain import TRIPS


def numbered_trips(column: str) -> str:
    return f"""
        select trip_id, {short_receipt("position, driver_id", 1000)} as {column}
        from (
            select *, row_number() over (partition by driver_id order by trip_id) as position
            from {{{{ source('fleet', 'trips') }}}}
        )
    """


WINDOWS = {"trip_scores": numbered_trips("score"), "trip_receipts": numbered_trips("receipt")}
DRIVER_TRIPS = f"""
    select d.driver_id, t.trip_id, {short_receipt("t.trip_id, d.name", 600)} as receipt
    from {{{{ source('fleet', 'drivers') }}}} d
    left join {{{{ source('fleet', 'trips') }}}} t on d.driver_id = t.driver_id
"""


def project(models: dict[str, str]) -> StandaloneJob:
    def run(temp: Path, conf: dict[str, str]) -> None:
        folder = temp / "dbt"
        (folder / "models").mkdir(parents=True)
        sources = [f"create table fleet.{name} using parquet location 'file:{temp}/warehouse/{name}'" for name in TRIPS]
        output = {"type": "spark", "method": "session", "host": "localhost", "schema": "fleet"}
        # The files are written as JSON, which is also valid YAML.
        files = {
            "dbt_project.yml": {
                "name": "fleet",
                "profile": "fleet",
                "flags": {"send_anonymous_usage_stats": False},
                "on-run-start": sources,
                "models": {"+materialized": "table", "+file_format": "parquet"},
            },
            "profiles.yml": {
                "fleet": {"target": "prod", "outputs": {"prod": output | {"server_side_parameters": conf}}}
            },
            "models/sources.yml": {"sources": [{"name": "fleet", "tables": [{"name": name} for name in TRIPS]}]},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content), encoding="utf-8")
        for name, query in models.items():
            (folder / "models" / f"{name}.sql").write_text(query, encoding="utf-8")
        command = [str(Path(sys.executable).with_name("dbt")), "run", "--no-version-check"]
        environment = os.environ | {"DO_NOT_TRACK": "1"}
        process = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        logs.require(process.returncode == 0, f"dbt failed: {process.stdout[-2000:]}")

    return StandaloneJob(run)


THREE = Recording("dbt_three_plain", "3.5", project(WINDOWS | {"driver_trips": DRIVER_TRIPS}), SCALED_SKEW, TRIPS)
RECORDINGS = [
    Recording("dbt_two_models", "3.5", project(WINDOWS), SCALED, TRIPS),
    THREE,
    replace(THREE, name="dbt_three_cured", has_plugin=True, markers=("HotKeysEvent",)),
]
