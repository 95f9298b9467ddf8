import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { Worker } from 'node:worker_threads';

/**
 * The embedded PostgreSQL, which needs nothing installed. It has one session for all its connections, so it runs one
 * statement at a time and cannot deliver notifications.
 */
export async function startPglite(): Promise<{ url: string; stop: () => Promise<unknown> }> {
  // V8's optimising compiler would spend more time on the database's WebAssembly than a test file gets back.
  setFlagsFromString('--liftoff-only');
  const thread = new Worker(new URL('pglite.worker.js', import.meta.url));
  const [address] = await once(thread, 'message');
  return { url: `postgres://postgres@${address}/postgres`, stop: () => thread.terminate() };
}
