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

for file in migrations/*/*.sql; do
    if ! grep -qF "$file" crates/forebay/src/migrate.rs; then
        echo "check-migrations: $file is not listed in crates/forebay/src/migrate.rs" >&2
        exit 1
    fi
done

# A checksum can be edited along with its file, but a release cannot.
if release=$(git describe --tags --abbrev=0 --match 'v*' 2>/dev/null) &&
    ! git diff --exit-code --name-only --no-renames --diff-filter=MD "$release" -- migrations tests/fixtures ':!*SHA256SUMS' >&2; then
    echo "check-migrations: the files above have changed since $release" >&2
    exit 1
fi
