import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ExactNumber, parse, stringify } from '../dist/json.js';

test('a number changes type only if a double would change its digits', () => {
  assert.deepEqual(
    parse('[9007199254740991, 9007199254740992, -9007199254740993, 0.30000000000000004, 1.5000000000000000000]'),
    [9007199254740991, 9007199254740992n, -9007199254740993n, 0.30000000000000004, 1.5],
  );
  for (const text of [
    '900719925474099.31',
    '0.33333333333333333333',
    `1${'0'.repeat(400)}.5`,
    `0.${'0'.repeat(400)}1`,
  ]) {
    assert.ok(parse(text) instanceof ExactNumber);
    assert.equal(stringify('it', { a: parse(text) }), `{"a":${text}}`);
  }
  assert.equal(parse('0.50000000000000000001') * 2, 1);
});

test('a huge number stays a number', () => {
  for (const number of [2 ** 53, -(2 ** 60), 6.02e23, Number.MAX_VALUE]) {
    assert.match(stringify('it', number), /^-?\d+\.0$/);
    assert.equal(parse(stringify('it', number)), number);
  }
});

test('digits in strings and keys stay text', () => {
  const value = {
    '12345678901234567890': '\\" 12345678901234567890 \\',
    n: 12345678901234567890n,
    s: '\\"'.repeat(500_000),
  };
  assert.deepEqual(parse(stringify('it', value)), value);
  assert.equal(Object.getPrototypeOf(parse('{"__proto__": {"n": 12345678901234567890}}')), Object.prototype);
});

test('what JSON or Postgres would lose is refused', () => {
  for (const value of [
    Number.NaN,
    [Infinity],
    { a: new Map() },
    new Set(),
    Promise.resolve(),
    '\0',
    '\\\0',
    '\ud800',
    undefined,
  ]) {
    assert.throws(() => stringify('it', value), { name: 'InvalidError' });
  }
  assert.equal(parse(stringify('it', '\\u0000 😀')), '\\u0000 😀');
  assert.throws(() => new ExactNumber('1, "admin": true'), { name: 'InvalidError' });
});
