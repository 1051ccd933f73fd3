"""The README's first example, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"


def test_the_first_example_runs_a_job(site, monkeypatch):
    # These are the names that `forebay dev` prints.
    for name in ("DATABASE_URL", "REDIS_URL"):
        monkeypatch.setenv(name, os.environ[f"FOREBAY_{name}"])
        monkeypatch.delenv(f"FOREBAY_{name}")
    programs = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", README.read_text(), re.DOTALL))
    subprocess.run([sys.executable, "-c", programs["signup.py"]], check=True)
    worker = site.spawn([sys.executable, "-uc", programs["worker.py"]], stdout=subprocess.PIPE)
    assert worker.stdout.readline() == b"welcome, user 7\n"
