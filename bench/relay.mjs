// A TCP relay on loopback that holds every chunk for a time in each direction, as a network would.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

function carry(from, to, delay) {
  // Timers of one length fire in the order in which they were set, so the bytes stay in order.
  const later = (action) => (delay ? setTimeout(action, delay) : action());
  from.on('data', (chunk) => later(() => to.write(chunk)));
  from.on('end', () => later(() => to.end()));
  from.on('error', () => to.destroy());
}

// Returns a URL that reaches the same server with `roundTrip` more milliseconds, and `close`.
export async function relay(url, roundTrip) {
  const far = new URL(url);
  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const upstream = connect({ host: far.hostname, port: far.port, noDelay: true, allowHalfOpen: true });
    carry(client, upstream, roundTrip / 2);
    carry(upstream, client, roundTrip / 2);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const near = new URL(url);
  near.host = `127.0.0.1:${server.address().port}`;
  return { url: near.href, close: () => server.close() };
}
