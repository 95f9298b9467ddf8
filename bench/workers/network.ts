// Stands between the callers and Redis, and holds every reply back until the next tick of a timer.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { serve } from '../child.js';

const relay = createServer({ noDelay: true }, (client) => {
  const redis = connect({ host: '127.0.0.1', port: Number(process.argv[2]), noDelay: true });
  client.pipe(redis);
  redis.on('data', (chunk) => setTimeout(() => client.write(chunk), 1));
  // The callers are killed when they are done.
  client.on('error', () => redis.destroy());
});
await once(relay.listen(0, '127.0.0.1'), 'listening');

serve(async () => `redis://127.0.0.1:${(relay.address() as AddressInfo).port}`);
