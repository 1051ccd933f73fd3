# Each target first installs the programs that it lacks. Servers are private to the run.

# The tests mostly wait, so more of them than there are cores can run at once.
TEST_THREADS ?= 10
TEST := cargo test --workspace
# These run a second time, with delivery from Postgres.
FEATURE_TESTS := batches:: flow:: lifecycle:: operations:: outcomes:: retention:: workers:: workflows:: --skip conformance:: --skip plain_ --skip cli:: --skip lifecycle::bank

VENV := examples/python/.venv
NODE_MODULES := examples/node/node_modules
BROWSER_MODULES := tests/browser/node_modules
RELEASE := $(abspath $(or $(CARGO_TARGET_DIR),target))/release/forebay
# The peers' drivers are slow to lint and seldom change, so that is skipped while they are as in this commit.
PEERS_LINTED := 5e4cff0
PAGE := crates/forebay-cli/src/dashboard/assets
RUFF_SCRIPTS := --config examples/python/ruff.toml --target-version py311 scripts tests/suite/scenarios

# Debian puts pgbouncer where an ordinary user's PATH does not look.
export PATH := $(PATH):/usr/sbin

.PHONY: help demo build test test-tools test-dashboard test-clients test-drivers packages
.PHONY: lint lint-tools lint-rust lint-rust-others lint-others
.PHONY: bench chaos chaos-guards picture audit

help:
	@echo "make demo          run a small application on a private Postgres and Redis"
	@echo "make test          run every test"
	@echo "make packages      build the wheel and the npm packages, into dist/"
	@echo "make lint          check formatting, lints, types, licences and the migrations' checksums"
	@echo "make bench         measure Forebay and its peers in turn; SECTIONS picks some"
	@echo "make chaos         strike 1,000 faults over a million jobs and audit them; SEED repeats a run"
	@echo "make chaos-guards  take out one guard at a time, to show that the audit can fail"
	@echo "make picture       take docs/dashboard.png again, from a real run"
	@echo "make audit         check the dependencies for advisories; needs the network"

demo:
	@scripts/install-missing.sh cc postgres redis
	cargo run -p forebay-demo

# The tests run the forebay command and the examples, which `cargo test` alone does not build.
build:
	@scripts/install-missing.sh cc
	cargo build --workspace --all-targets

test: test-tools test-dashboard test-clients
	$(TEST) -- --test-threads=$(TEST_THREADS)
	FOREBAY_TEST_DELIVERY=postgres $(TEST) --test suite -- --test-threads=$(TEST_THREADS) $(FEATURE_TESTS)
	$(MAKE) test-drivers

test-dashboard: test-tools build
	node --test --test-concurrency=3 tests/browser/*.test.mjs

test-clients: test-tools build
	$(MAKE) -C clients/python test
	$(MAKE) -C clients/node test

# Clippy stands in for the compiler here, so that the slow drivers are built only once.
test-drivers:
	@scripts/install-missing.sh cc postgres
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings \
		cargo test --profile drivers -p forebay-driver-tests --features drivers

test-tools: $(VENV)/requirements.txt $(NODE_MODULES) $(BROWSER_MODULES)
	@scripts/install-missing.sh postgres redis pgbouncer openssl prometheus sidekiq chromium
	$(MAKE) -C clients/python tools
	$(MAKE) -C clients/node tools build

lint: lint-rust lint-others

lint-rust: lint-rust-others
	cargo clippy --workspace --all-targets -- -D warnings

lint-rust-others:
	@scripts/install-missing.sh cc
	cargo fmt --check
	cargo clippy -p forebay --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --no-deps -p forebay
	cargo fmt --check --all --manifest-path bench/peers/Cargo.toml
	git diff --quiet $(PEERS_LINTED) -- 'bench/peers/*.rs' 'bench/peers/*Cargo.*' 2>/dev/null || \
		cargo clippy --manifest-path bench/peers/Cargo.toml -- -D warnings

lint-others: lint-tools
	scripts/check-migrations.sh
	$(VENV)/bin/python scripts/check-dependencies.py
	shellcheck .ci/run scripts/*.sh clients/python/*.sh
	rubocop --lint --cache false clients/ruby tests/suite/handoff
	cd examples/python && .venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/mypy --strict .
	$(VENV)/bin/ruff check $(RUFF_SCRIPTS) && $(VENV)/bin/ruff format --check $(RUFF_SCRIPTS)
	$(VENV)/bin/mypy --strict scripts/*.py
	$(MAKE) -C clients/python lint
	$(MAKE) -C clients/node lint
	$(NODE_MODULES)/.bin/tsc --project examples/node
	$(BROWSER_MODULES)/.bin/tsc --project $(PAGE)
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings \
		bench/*.mjs bench/*/*.mjs examples/node/*.js tests/browser/*.mjs tests/suite/scenarios/*.cjs $(PAGE)

lint-tools: $(VENV)/requirements.txt $(VENV)/requirements-lint.txt $(NODE_MODULES) $(BROWSER_MODULES)
	@scripts/install-missing.sh shellcheck rubocop

packages:
	@scripts/install-missing.sh cc python node
	cargo build --release --locked -p forebay-cli
	$(MAKE) -C clients/python package BIN=$(RELEASE) DIST=$(CURDIR)/dist
	$(MAKE) -C clients/node package BIN=$(RELEASE) DIST=$(CURDIR)/dist

bench:
	@scripts/install-missing.sh cc postgres redis node python
	cargo build --release -p forebay-cli
	cargo build --release --manifest-path bench/peers/Cargo.toml --target-dir bench/peers/target
	cd bench && npm install
	$(MAKE) -C clients/node build
	test -x bench/python/.venv/bin/pip || python3 -m venv bench/python/.venv
	bench/python/.venv/bin/pip install --quiet --disable-pip-version-check --requirement bench/python/requirements.txt
	node bench/run.mjs $(SECTIONS)

chaos:
	@scripts/install-missing.sh cc postgres redis
	cargo run --release --bin chaos -- full $(SEED)

chaos-guards:
	@scripts/install-missing.sh cc postgres redis
	scripts/chaos-guards.sh $(SEED)

picture: test-tools build
	node tests/browser/picture.mjs

# Not part of CI, since it fetches the RustSec database.
audit:
	@scripts/install-missing.sh cc
	cargo deny --version >/dev/null 2>&1 || cargo install --locked cargo-deny
	cargo deny --locked check

# Packages are installed again when their list changes.
$(VENV)/requirements.txt $(VENV)/requirements-lint.txt: $(VENV)/%: examples/python/%
	@scripts/install-missing.sh python
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	cp $< $@

$(NODE_MODULES) $(BROWSER_MODULES): %/node_modules: %/package.json
	@scripts/install-missing.sh node
	cd $* && npm install
	touch $@
