# Each target first installs the programs that it lacks. Servers are private to the run.

# The tests mostly wait, so more of them than there are cores can run at once.
TEST_THREADS ?= 8

# Debian puts pgbouncer where an ordinary user's PATH does not look.
export PATH := $(PATH):/usr/sbin

.PHONY: help demo test lint

help:
	@echo "make demo   run a small application on a private Postgres and Redis"
	@echo "make test   run every test"
	@echo "make lint   check formatting, clippy and the shell scripts"

demo:
	@scripts/install-missing.sh cc postgres redis
	cargo run -p forebay-demo

# The tests run the forebay command, which `cargo test` alone does not build.
test:
	@scripts/install-missing.sh cc postgres redis pgbouncer openssl
	cargo build --workspace --all-targets
	cargo test --workspace -- --test-threads=$(TEST_THREADS)

lint:
	@scripts/install-missing.sh cc shellcheck
	cargo fmt --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy -p forebay --no-default-features -- -D warnings
	shellcheck .ci/run scripts/*.sh
