# The Node package. The tests run FOREBAY_BIN, which must be built first.

export FOREBAY_BIN ?= $(abspath $(or $(CARGO_TARGET_DIR),../../target)/debug/forebay)
PRISMA_CLIENT := test/prisma/generated/index.js

.PHONY: tools build lint test package

tools: node_modules $(PRISMA_CLIENT)

build: dist/index.js

lint: tools build
	node_modules/.bin/biome ci --error-on-warnings .
	node_modules/.bin/tsc --noEmit
	node_modules/.bin/tsc --project test/types

test: tools build
	node --test --test-concurrency=3 test/*.test.mjs

# BIN is the forebay command to pack, and DIST the folder for the tarballs.
package: build
	node scripts/package.mjs '$(BIN)' '$(DIST)'

node_modules: package.json
	npm install --loglevel=error
	touch $@

dist/index.js: node_modules tsconfig.json $(wildcard src/*.ts)
	rm -rf dist
	node_modules/.bin/tsc --noEmitOnError

# These variables keep Prisma from calling home, and from downloading an engine that only migrations need.
$(PRISMA_CLIENT): node_modules test/prisma/schema.prisma
	CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=$$(command -v node) \
		node_modules/.bin/prisma generate --no-hints --schema test/prisma/schema.prisma
	touch $@
