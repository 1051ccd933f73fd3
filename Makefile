# Each target first installs the programs that it lacks. Servers are private to the run.

# The tests mostly wait, so more of them than there are cores can run at once.
TEST_THREADS ?= 8

# These run a second time, with delivery from Postgres.
FEATURE_TESTS := flow:: lifecycle:: outcomes:: workers:: --skip plain_ --skip cli:: --skip lifecycle::bank

# Debian puts pgbouncer where an ordinary user's PATH does not look.
export PATH := $(PATH):/usr/sbin

.PHONY: help demo test chaos chaos-guards lint bench

help:
	@echo "make demo   run a small application on a private Postgres and Redis"
	@echo "make test   run every test"
	@echo "make chaos  strike 1,000 faults over a million jobs and audit them; SEED repeats a run"
	@echo "make chaos-guards  take out one guard at a time, to show that the audit can fail"
	@echo "make bench  measure Forebay and its peers in turn; SECTIONS picks some"
	@echo "make picture  take docs/dashboard.png again, from a real run"
	@echo "make audit  check the dependencies for advisories and licences; needs the network"
	@echo "make lint   check formatting, clippy and the shell scripts"

demo:
	@scripts/install-missing.sh cc postgres redis
	cargo run -p forebay-demo

# What the examples in other languages need. Each is installed again when its list changes.
VENV := examples/python/.venv
NODE_MODULES := examples/node/node_modules

$(VENV)/requirements.txt $(VENV)/requirements-lint.txt: $(VENV)/%: examples/python/%
	@scripts/install-missing.sh python
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	cp $< $@

$(NODE_MODULES): examples/node/package.json
	@scripts/install-missing.sh node
	cd examples/node && npm install
	touch $@

.PHONY: lint-languages
test: $(VENV)/requirements.txt $(NODE_MODULES)
lint: lint-languages
lint-languages: $(VENV)/requirements.txt $(VENV)/requirements-lint.txt $(NODE_MODULES)
	@scripts/install-missing.sh rubocop
	rubocop --lint --cache false tests/suite/handoff/app.rb
	cd examples/python && .venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/mypy --strict .
	$(NODE_MODULES)/.bin/tsc --project examples/node
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings examples/node/*.js

# The dashboard's page, and the tests that drive it in Chromium.
PAGE := crates/forebay-cli/src/dashboard/assets
BROWSER_MODULES := tests/browser/node_modules

$(BROWSER_MODULES): tests/browser/package.json
	@scripts/install-missing.sh node
	cd tests/browser && npm install
	touch $@

.PHONY: browser test-dashboard lint-dashboard picture
browser: $(BROWSER_MODULES)
	@scripts/install-missing.sh cc postgres redis chromium
	cargo build --workspace --all-targets

test: test-dashboard
test-dashboard: browser
	node --test tests/browser/pages.test.mjs

lint: lint-dashboard
lint-dashboard: $(BROWSER_MODULES)
	$(BROWSER_MODULES)/.bin/tsc --project $(PAGE)
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings $(PAGE) tests/browser/*.mjs

picture: browser
	node tests/browser/picture.mjs

.PHONY: lint-dependencies audit
RUFF_SCRIPTS := --config examples/python/ruff.toml --target-version py311 scripts
lint: lint-dependencies
lint-dependencies: $(VENV)/requirements-lint.txt
	$(VENV)/bin/ruff check $(RUFF_SCRIPTS)
	$(VENV)/bin/ruff format --check $(RUFF_SCRIPTS)
	$(VENV)/bin/mypy --strict scripts/*.py
	$(VENV)/bin/python scripts/check-dependencies.py

# Not part of CI, since it fetches the RustSec database.
audit:
	@scripts/install-missing.sh cc
	cargo deny --version >/dev/null 2>&1 || cargo install --locked cargo-deny
	cargo deny --locked check

# The tests run the forebay command, which `cargo test` alone does not build.
test:
	@scripts/install-missing.sh cc postgres redis pgbouncer openssl prometheus sidekiq
	cargo build --workspace --all-targets
	cargo test --workspace -- --test-threads=$(TEST_THREADS)
	FOREBAY_TEST_DELIVERY=postgres cargo test --workspace --test suite -- --test-threads=$(TEST_THREADS) $(FEATURE_TESTS)

bench:
	@scripts/install-missing.sh cc postgres redis node
	cargo build --release -p forebay-cli
	cargo build --release --manifest-path bench/peers/Cargo.toml --target-dir bench/peers/target
	cd bench && npm install
	node bench/run.mjs $(SECTIONS)

chaos:
	@scripts/install-missing.sh cc postgres redis
	cargo run --release --bin chaos -- full $(SEED)

chaos-guards:
	@scripts/install-missing.sh cc postgres redis
	scripts/chaos-guards.sh $(SEED)

lint:
	@scripts/install-missing.sh cc shellcheck node
	cargo fmt --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy -p forebay --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --no-deps -p forebay
	scripts/check-migrations.sh
	cargo fmt --check --all --manifest-path bench/peers/Cargo.toml
	cargo clippy --manifest-path bench/peers/Cargo.toml -- -D warnings
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings bench/*.mjs bench/peers/*.mjs
	shellcheck .ci/run scripts/*.sh
