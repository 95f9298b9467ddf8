// How commands become calls of the Lua script. `lua/batch.lua` reads what is written here.
import { createHash } from 'node:crypto';
import type { Command, ServersSettings } from './command.js';
import type { KeyLayout } from './key-layout.js';
import { SCRIPT } from './script.generated.js';

const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');

/** This many commands keep one script call to a millisecond or two of Redis's time. */
export const BATCH_SIZE = 64;
/**
 * A batch also ends once its arguments have this many characters. Redis sends nothing until it has a whole call, so
 * thirty large results in one call would keep a slow link silent for a long time.
 */
const BATCH_CHARACTERS = 64 * 1024;

/** A key in the bucket's slot that nothing ever sets. */
export function absentKeyOf(layout: KeyLayout, bucket: number): string {
  return `${layout.buckets[bucket].mark}:absent`;
}

/** Divides commands into batches, each for one script call. The commands of one bucket keep their order. */
export function batchesOf(commands: Command[], spansBuckets: boolean): Command[][] {
  if (commands.length === 1) return [commands];
  const batches: Command[][] = [];
  for (const group of spansBuckets ? [commands] : byBucket(commands)) {
    let start = 0;
    let characters = 0;
    for (let end = 1; end <= group.length; end++) {
      for (const arg of group[end - 1].args) characters += arg.length;
      if (end < group.length && end - start < BATCH_SIZE && characters < BATCH_CHARACTERS) continue;
      batches.push(group.slice(start, end));
      start = end;
      characters = 0;
    }
  }
  return batches;
}

function byBucket(commands: readonly Command[]): Iterable<Command[]> {
  const buckets = new Map<number, Command[]>();
  for (const command of commands) {
    const bucket = buckets.get(command.bucket);
    if (bucket) bucket.push(command);
    else buckets.set(command.bucket, [command]);
  }
  return buckets.values();
}

/** The reply of each command of a batch, given the script's. */
export function repliesTo(batch: readonly Command[], reply: unknown): unknown[] {
  return batch.length === 1 ? [reply] : (reply as unknown[]);
}

/** Writes the script calls for one server, and remembers whether that server has the script. */
export class ScriptCalls {
  private verb: 'eval' | 'evalsha' = 'eval';
  private readonly idPrefix: string;

  constructor(private readonly settings: ServersSettings) {
    this.idPrefix = `${settings.processId}#`;
  }

  /** The server may not have the script, so the next call brings its whole text. */
  forgetScript(): void {
    this.verb = 'eval';
  }

  wordsFor(batch: readonly Command[], spansBuckets: boolean, sentAt: number): string[] {
    const { layout } = this.settings;
    // The third word is the number of keys, which is filled in below.
    const words = [this.verb, this.verb === 'eval' ? SCRIPT : SCRIPT_SHA, ''];
    this.verb = 'evalsha';
    for (const { keys } of batch) for (const key of keys) words.push(key);
    // While a slot migrates, Redis runs a script only if all its keys are there, and then fails it halfway if it
    // deletes one and comes back to it. A key that never exists keeps the script out until the slot has moved.
    if (!spansBuckets) words.push(absentKeyOf(layout, batch[0].bucket));
    words[2] = String(words.length - 3);
    // Each word costs Redis about 2,000 instructions, so the two things that a free lock does not need share one.
    words.push(`${Math.floor(sentAt)} ${layout.channelPrefix}`);
    for (const { claim, args } of batch) {
      words.push(this.idPrefix + claim);
      for (const arg of args) words.push(arg);
    }
    return words;
  }
}
