// Installs the tarballs in an empty project, as a user would.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import manifest from '../package.json' with { type: 'json' };

test('the tarballs give the command, and one module for both import and require', (t) => {
  const project = mkdtempSync(join(tmpdir(), 'forebay project '));
  t.after(() => rmSync(project, { recursive: true }));
  const { FOREBAY_BIN: _, ...env } = process.env;
  const run = (program, ...args) => execFileSync(program, args, { cwd: project, env, encoding: 'utf8' });
  // Compressing a debug binary takes long, so a script that reports its arguments and parent stands in for it.
  writeFileSync(join(project, 'binary'), `#!/bin/sh\necho "forebay ${manifest.version} $PPID $2"\n`, { mode: 0o755 });
  run(process.execPath, fileURLToPath(new URL('../scripts/package.mjs', import.meta.url)), 'binary', 'dist');
  writeFileSync(join(project, 'package.json'), '{}');
  run(
    'npm',
    'install',
    '--offline',
    '--no-audit',
    ...readdirSync(join(project, 'dist')).map((name) => `./dist/${name}`),
  );

  const installed = readdirSync(join(project, 'node_modules')).filter((name) => !name.startsWith('.'));
  assert.deepEqual(installed, ['forebay', `forebay-${process.platform}-${process.arch}`]);
  // Its parent is this process, so no wrapper stands between the caller and the command.
  assert.equal(run('node_modules/.bin/forebay', 'a', 'b c'), `forebay ${manifest.version} ${process.pid} b c\n`);
  const script = `
    import { Worker } from 'forebay';
    import { runJob } from 'forebay/testing';
    import { createRequire } from 'node:module';
    console.log(Worker === createRequire(import.meta.url)('forebay').Worker, typeof runJob);`;
  writeFileSync(join(project, 'main.mjs'), script);
  assert.equal(run(process.execPath, 'main.mjs'), 'true function\n');
});
