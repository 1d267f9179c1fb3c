"""Run the study or the tests in .venv, which is set up first. This needs nothing but Python, on any system."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if sys.platform == "win32" else "bin")


def run(*command: object, cwd: Path = ROOT) -> None:
    print("+", *command, file=sys.stderr, flush=True)
    if status := subprocess.call([str(word) for word in command], cwd=cwd):
        sys.exit(status)


def module(*arguments: object, cwd: Path = ROOT) -> None:
    run(BIN / "python", "-m", *arguments, cwd=cwd)


def install(dev: bool) -> None:
    """Install the package, unless nothing that it needs has changed since the last time."""
    stamp = VENV / ("installed-dev" if dev else "installed")
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if stamp.exists() and stamp.stat().st_mtime >= changed:
        return
    if not any(BIN.glob("pip*")):
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit(f"error: This needs Python 3.11 or later, not {sys.version.split()[0]}.")
        run(sys.executable, "-m", "venv", VENV)
    # Release 1.0.0 left this in the checkout, where its list of methods would hide the installed one.
    shutil.rmtree(ROOT / "rca_fab_bench.egg-info", ignore_errors=True)
    # constraints.txt holds the torch that the figures were measured with.
    module("pip", "install", "--quiet", "-c", "constraints.txt", "-e", ".[dev]" if dev else ".")
    (VENV / "installed").touch()
    stamp.touch()


def lint() -> None:
    module("ruff", "check", ".")
    module("ruff", "format", "--check", ".")
    # mypy cannot follow the package's __path__ to the folders beside it, so it is given a wheel's layout.
    package = ROOT / "build" / "mypy" / "rca_fab_bench"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "rca_fab_bench", package)
    for name in ("baselines", "loading_script"):
        shutil.copytree(ROOT / name, package / name)
    # Checked as for Windows, a call that only POSIX has is an error.
    options = ["--config-file", ROOT / "pyproject.toml", "--platform", "win32"]
    module("mypy", *options, "-p", "rca_fab_bench", cwd=package.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["install", "install-dev", "reproduce", "lint", "test"])
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to reproduce or to pytest")
    args = parser.parse_args()
    install(dev=args.target not in ("install", "reproduce"))
    if args.target == "reproduce":
        module("rca_fab_bench", "reproduce", *args.options, cwd=Path.cwd())
    if args.target in ("lint", "test"):
        lint()
    if args.target == "test":
        module("pytest", "-n", "2", "--dist", "loadfile", *args.options)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
