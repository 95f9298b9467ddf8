// How a batch's accesses travel to the statements of `sql.ts`, and how their findings come back.
import type { Access, Finding, Findings, RowWrite } from '../rows.js';
import type { TextRow } from './text-query.js';

/** Ends the name of an instance that does not listen, so that nobody pays for notifying it. */
export const POLLS = '/polls';

/** The channel of the instance `host:pid/nonce`, if it has one. */
export function channelOf(instance: string): string | undefined {
  return instance.endsWith(POLLS) ? undefined : `nestjs_locked_${instance.split('/')[1]}`;
}

export const isHeard = ({ instance }: RowWrite['messages'][number]): boolean => channelOf(instance) !== undefined;

/**
 * A line for each access, with tabs between its fields. An empty or missing field is NULL. No field can contain a tab or
 * a line break, because all text from users is in JSON or has its escapes. JSON around the whole batch would escape that
 * text a second time, and cost the server about as much to parse as the writes cost.
 */
export function encodeAccesses(accesses: readonly Access[]): string {
  return accesses.map(lineOf).join('\n');
}

function lineOf({ id, known = '', write }: Access): string {
  if (!write) return `${id}\t${known}`;
  const { version, key, state, result = '', idleFrom, keepUntil, reserveFor, messages } = write;
  const notifications = messages.length > 0 ? JSON.stringify(messages.filter(isHeard).map(notificationOf)) : '';
  return `${id}\t${known}\t${version}\t${key}\t${state}\t${result}\t${idleFrom}\t${keepUntil}\t${reserveFor}\t${notifications}`;
}

const notificationOf = ({ instance, text }: RowWrite['messages'][number]): object => ({
  channel: channelOf(instance),
  payload: text,
});

/** A row that was not written, or null if there is none. Its state and result are left out if its version is known. */
type SeenRow = [version: string, state: string, result: string | null] | null;

export function decodeFindings(accesses: readonly Access[], [time, json]: TextRow): Findings {
  if (json === null) return { time: Number(time), rows: accesses.map(() => 'written') };
  const unwritten = JSON.parse(json) as Record<string, SeenRow | undefined>;
  return { time: Number(time), rows: accesses.map(({ id, known }) => findingOf(known, unwritten[id])) };
}

function findingOf(known: string | undefined, seen: SeenRow | undefined): Finding {
  if (seen === undefined) return 'written';
  if (seen === null) return 'absent';
  const [version, state, result] = seen;
  return version === known ? 'known' : { version, state, result: result ?? undefined };
}
