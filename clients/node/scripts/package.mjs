// Writes two tarballs: `forebay`, and the package that holds this platform's binary.
//   node scripts/package.mjs BINARY FOLDER
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

const [binary, destination] = process.argv.slice(2);
if (!binary || !destination) {
  console.error('usage: make package BIN=path/to/forebay DIST=folder');
  process.exit(2);
}

const source = fileURLToPath(new URL('..', import.meta.url));
const { devDependencies: _, ...manifest } = JSON.parse(readFileSync(join(source, 'package.json'), 'utf8'));
const { version, license } = manifest;
const binaryVersion = execFileSync(resolve(binary), ['--version'], { encoding: 'utf8' }).split(/\s/)[1];
if (binaryVersion !== version)
  throw new Error(`the binary's version is ${binaryVersion}, but the package's is ${version}`);

/** Packs `contents` as package.json, with the licences and whatever `fill` puts into the folder. */
function pack(contents, fill) {
  const folder = mkdtempSync(join(tmpdir(), 'forebay-npm-'));
  try {
    writeFileSync(join(folder, 'package.json'), `${JSON.stringify(contents, null, 2)}\n`);
    for (const name of ['LICENSE-MIT', 'LICENSE-APACHE']) cpSync(join(source, '../..', name), join(folder, name));
    fill(folder);
    const flags = ['--loglevel=error', `--pack-destination=${resolve(destination)}`];
    execFileSync('npm', ['pack', ...flags], { cwd: folder, stdio: 'inherit' });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const { platform, arch } = process;
const name = `forebay-${platform}-${arch}`;
const description = `The forebay command for ${platform} on ${arch}`;
mkdirSync(destination, { recursive: true });
pack({ name, version, description, license, os: [platform], cpu: [arch], preferUnplugged: true }, (folder) => {
  cpSync(binary, join(folder, 'bin/forebay'), { dereference: true });
  chmodSync(join(folder, 'bin/forebay'), 0o755);
});
pack({ ...manifest, optionalDependencies: { [name]: version } }, (folder) => {
  for (const path of ['bin', 'dist', 'README.md']) cpSync(join(source, path), join(folder, path), { recursive: true });
});
