"""The wheel is all that a user installs."""

import os
import subprocess
import sys
import venv
from pathlib import Path


def test_the_wheel_installs_the_command_and_the_types(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert not wheel.name.endswith("any.whl")

    # pip refuses a wheel whose tag this machine does not meet.
    env = {k: v for k, v in os.environ.items() if k not in ("FOREBAY_BIN", "PYTHONPATH")}
    venv.create(tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv", "install", "--no-index"]
    subprocess.run([*pip, wheel], env=env, check=True)

    command = [tmp_path / "venv/bin/forebay", "--version"]
    version = wheel.name.split("-")[1]
    assert subprocess.check_output(command, env=env, text=True).split()[:2] == ["forebay", version]
    assert list(tmp_path.glob("venv/lib/*/site-packages/forebay/py.typed"))
