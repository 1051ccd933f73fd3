// A worker in CommonJS, for the tests that signal and kill it. Its argument is its queue.
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { Worker } = require('forebay');

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

async function hang(job) {
  console.log('started');
  await sleep(600_000, undefined, { signal: job.signal }).catch(() => console.log(job.signal.reason.reason));
}

async function finishAtSigterm() {
  const signalled = once(process, 'SIGTERM');
  console.log('started');
  await signalled;
  return sleep(100, 'finished');
}

function printAndBlock(job) {
  process.stdout.write('{"type":"permanent","ref":1,"error":"printed"}\nhalf a line');
  block(job.payload);
  return job.attempt;
}

new Worker({ queues: [process.argv[2]] })
  .handle('hang', hang)
  .handle('finish', finishAtSigterm)
  .handle('block', printAndBlock)
  .run()
  .catch((error) => {
    console.log(error.message);
    process.exitCode = 1;
  });
