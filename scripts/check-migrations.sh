#!/usr/bin/env bash
# Fails if a recorded migration or fixture has changed, or a new one is not recorded.
set -euo pipefail
cd "$(dirname "$0")/.."

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)

if ! find migrations tests/fixtures -type f ! -name SHA256SUMS | LC_ALL=C sort | xargs "${sum[@]}" |
    diff <(LC_ALL=C sort -k2 migrations/SHA256SUMS) - >&2; then
    echo "check-migrations: users have applied the files in migrations/SHA256SUMS, so those never change." \
        "Add a new migration, and append its lines (marked > above) to that file." >&2
    exit 1
fi
