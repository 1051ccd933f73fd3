"""Finds the `forebay` program, which the wheel carries."""

import os
import sys
from pathlib import Path

from forebay.errors import WorkerError


def path() -> str:
    if chosen := os.environ.get("FOREBAY_BIN", "").strip():
        if not (os.path.isfile(chosen) and os.access(chosen, os.X_OK)):
            raise WorkerError(f"FOREBAY_BIN is {chosen!r}, which is not the path of a program")
        return os.path.abspath(chosen)
    packaged = Path(__file__).with_name("bin") / "forebay"
    if not packaged.is_file():
        raise WorkerError(
            "this installation of forebay has no binary; install the wheel for this platform, "
            "or set FOREBAY_BIN to the path of the forebay program"
        )
    return str(packaged)


def main() -> None:
    """The `forebay` command. It becomes the binary, so signals and exit codes are the binary's."""
    try:
        os.execv(path(), ["forebay", *sys.argv[1:]])
    except (WorkerError, OSError) as error:
        sys.exit(f"forebay: {error}")
