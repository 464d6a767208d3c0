#!/usr/bin/env python3
"""Installs the last commit in four ways, and has each install name the example's hot key from another folder.

Each way is a release build, and starts cold. Set CARGO_TARGET_DIR to an empty folder to let them share one build;
Cargo would take another commit's build there for this one's.
Needs Rust, git and Python 3.11, and leaves nothing installed.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOT_KEY = "Москва"
MAX_WHEEL_BYTES_INSTALLED = 150_000_000
PROFILE_IN_PYTHON = "import unskew; print(unskew.profile('warehouse/orders', 'city'))"


class InstallFailed(Exception):
    pass


@dataclass(frozen=True)
class Install:
    """The folders of one way to install."""

    checkout: Path
    folder: Path

    @property
    def prefix(self) -> Path:
        return self.folder / "prefix"

    @property
    def dist(self) -> Path:
        return self.folder / "dist"

    @property
    def target(self) -> Path:
        return self.folder / "target"

    def run(self, *command: str | Path, cwd: Path | None = None) -> str:
        words = [str(word) for word in command]
        # A package on PYTHONPATH would hide the one that was installed.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["CARGO_TARGET_DIR"] = str(Path(os.environ.get("CARGO_TARGET_DIR") or self.target).resolve())
        done = subprocess.run(words, cwd=cwd or self.folder, env=environment, capture_output=True, encoding="utf-8")
        if done.returncode != 0:
            raise InstallFailed(
                f"{shlex.join(words)}\nexited {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}"
            )
        return done.stdout

    def pip_install(self, venv: Path, *arguments: str | Path) -> None:
        self.run(sys.executable, "-m", "venv", venv)
        self.run(venv / "bin/pip", "install", "--quiet", *arguments)

    def maturin(self, *arguments: str) -> Path:
        """Runs maturin in the checkout, and returns the one file that it made."""
        project = tomllib.loads((self.checkout / "pyproject.toml").read_text(encoding="utf-8"))
        builder = self.folder / "builder"
        self.pip_install(builder, *project["build-system"]["requires"])
        self.run(builder / "bin/maturin", *arguments, "--out", self.dist, cwd=self.checkout)
        (made,) = self.dist.iterdir()
        return made


def wheel(install: Install) -> None:
    # With --no-index, the install fails if the wheel needs any other package.
    install.pip_install(install.prefix, "--no-index", install.maturin("build", "--release", "--locked"))


def sdist(install: Install) -> None:
    install.pip_install(install.prefix, "--no-cache-dir", install.maturin("sdist"))


def pip_git(install: Install) -> None:
    install.pip_install(install.prefix, "--no-cache-dir", f"git+{install.checkout.as_uri()}")


def cargo_git(install: Install) -> None:
    install.run("cargo", "install", "--locked", "--git", install.checkout.as_uri(), "--root", install.prefix, "unskew")


WAYS: dict[str, Callable[[Install], None]] = {
    "wheel": wheel,
    "sdist": sdist,
    "pip-git": pip_git,
    "cargo-git": cargo_git,
}


def check(install: Install, has_package: bool) -> None:
    example = shutil.copytree(install.checkout / "examples/cities", install.folder / "example")
    command = install.prefix / "bin/unskew"
    arguments = ["eventlog.zstd", "--map-path", "file:/warehouse=warehouse", "--format", "json"]
    (application,) = json.loads(install.run(command, "diagnose", *arguments, cwd=example))["applications"]
    hottest = [key["values"] for finding in application["findings"] for key in finding["hot_keys"][:1]]
    if hottest != [[HOT_KEY]]:
        raise InstallFailed(f"diagnose named {hottest}, not {HOT_KEY}")
    if "Hot key" not in install.run(command, "demo"):
        raise InstallFailed("the demo named no hot key")
    if has_package and HOT_KEY not in install.run(install.prefix / "bin/python", "-c", PROFILE_IN_PYTHON, cwd=example):
        raise InstallFailed(f"the Python package did not name {HOT_KEY}")


def installed_bytes(install: Install) -> int:
    """Returns the installed size of the command, and of the Python package if there is one."""
    packages = install.prefix.glob("lib/*/site-packages/unskew*")
    files = [install.prefix / "bin/unskew", *(file for package in packages for file in package.rglob("*"))]
    return sum(file.stat().st_size for file in files if file.is_file())


def try_way(name: str, install: Install) -> bool:
    install.folder.mkdir()
    start = time.monotonic()
    try:
        WAYS[name](install)
        seconds = time.monotonic() - start
        check(install, has_package=name != "cargo-git")
    except InstallFailed as failure:
        print(f"{name}: FAILED\n{failure}", flush=True)
        return False
    finally:
        shutil.rmtree(install.target, ignore_errors=True)
    size = installed_bytes(install)
    made = "".join(f"; {file.name} is {file.stat().st_size / 1e6:.1f} MB" for file in install.dist.glob("*"))
    print(f"{name}: installed {size / 1e6:.1f} MB in {seconds:.0f} s, and named {HOT_KEY}{made}", flush=True)
    if name == "wheel" and size > MAX_WHEEL_BYTES_INSTALLED:
        print(f"{name}: FAILED\nIt may take {MAX_WHEEL_BYTES_INSTALLED / 1e6:.0f} MB installed.", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"any of {', '.join(WAYS)} (default: all)")
    names = list(dict.fromkeys(parser.parse_args().ways or WAYS))
    if unknown := [name for name in names if name not in WAYS]:
        parser.error(f"{', '.join(unknown)} is none of {', '.join(WAYS)}")
    if subprocess.run(["git", "-C", ROOT, "status", "--porcelain"], capture_output=True, check=True).stdout:
        print("warning: changes that are not committed are left out", file=sys.stderr)
    if os.environ.get("CARGO_TARGET_DIR"):
        print("CARGO_TARGET_DIR is set, so the times leave out what is already built there", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="unskew-installs-") as temporary:
        checkout = Path(temporary) / "checkout"
        subprocess.run(["git", "clone", "--quiet", ROOT, checkout], check=True)
        passed = [try_way(name, Install(checkout, Path(temporary) / name)) for name in names]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
