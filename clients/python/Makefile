# The tests and the linters need Python 3.12 or later, as Django 6 does. The package needs 3.10.

VENV := .venv
TOOLS := $(VENV)/requirements-dev.txt
DIST ?= ../../dist

.PHONY: tools lint test package

tools: $(TOOLS)

lint: tools
	$(VENV)/bin/ruff check . ../../bench/python --config pyproject.toml
	$(VENV)/bin/ruff format --check . ../../bench/python --config pyproject.toml
	$(VENV)/bin/mypy src hatch_build.py

# They use target/debug/forebay, unless FOREBAY_BIN names another binary. They mostly wait, so
# more of them than there are cores can run at once.
test: tools
	$(VENV)/bin/pytest -q --numprocesses 3 --dist loadfile

package: tools
	@test -x "$(BIN)" || { echo "usage: make package BIN=path/to/forebay [DIST=folder]" >&2; exit 2; }
	FOREBAY_BIN="$(BIN)" $(VENV)/bin/hatchling build --target wheel --directory "$(DIST)"

# The packages are installed again when their list changes.
$(TOOLS): requirements-dev.txt
	test -x $(VENV)/bin/pip || ./create-venv.sh $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	cp $< $@
