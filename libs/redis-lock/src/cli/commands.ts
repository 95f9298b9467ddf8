import { singleKey } from '../keys/values.js';
import { printable } from '../log.js';
import type { LockState, LockStore } from '../store/lock-store.js';
import { ArgumentError, type Invocation } from './arguments.js';
import { eviction, json, table } from './output.js';
import { Target } from './target.js';

interface Result {
  /** What `--json` prints. */
  data: unknown;
  /** Empty if nothing was found. */
  text: string;
}

const COMMANDS: Record<Invocation['command'], (store: LockStore, key: string) => Promise<Result>> = {
  async list(store, start) {
    const states: LockState[] = [];
    for await (const state of store.list(start)) states.push(state);
    states.sort((a, b) => (a.key < b.key ? -1 : 1));
    return { data: states, text: states.length > 0 ? table(states) : '' };
  },
  async inspect(store, key) {
    const state = await store.inspect(key);
    return { data: state, text: state ? table([state]) : '' };
  },
  async release(store, key) {
    const evicted = await store.evict(key);
    return { data: { key, evicted }, text: evicted.map((holder) => eviction(key, holder)).join('\n') };
  },
};

function checkKey(key: string): void {
  try {
    singleKey(key);
  } catch (error) {
    throw new ArgumentError((error as Error).message);
  }
}

/** Runs a command against Redis, and gives what to print. */
export async function run(invocation: Invocation): Promise<string> {
  const { command, key } = invocation;
  if (command !== 'list') checkKey(key);
  const target = new Target(invocation);
  const { data, text } = await target.use((store) => COMMANDS[command](store, key));
  if (invocation.json) return json(data);
  // A wrong prefix looks just like a free key, so it is named.
  const nothing = command === 'list' ? 'No locks were found' : 'Nobody holds that key';
  return text || `${nothing} under the prefix "${printable(target.prefix)}".`;
}
