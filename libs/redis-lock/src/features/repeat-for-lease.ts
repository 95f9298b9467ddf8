import type { Core, HeldKey } from '../core/interface.js';
import type { Release, Reply } from '../store/protocol.js';
import { retry } from '../time/retry.js';

/**
 * Sends a command that does part of a release's job early. It is repeated until the store answers, for one
 * lease at most, and keeps no process alive. Returns the last answer.
 */
export function repeatForLease({ env }: Core, held: HeldKey, send: (reply: Reply<Release>) => void): Promise<Release> {
  const shouldRetry = (answer: Release): boolean => answer.tag === 'failed' && !answer.permanent;
  const until = env.now() + held.settings.lease;
  return retry(env, () => new Promise<Release>(send), { shouldRetry, until, keepsAlive: false });
}
