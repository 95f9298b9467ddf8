// What instances tell each other by NOTIFY. Other releases read it, so this is a stored format:
//
//   "wake <row>"                      the row has changed in a way that concerns one of the receiver's waiters
//   "stored <row>"                    the key has a result
//   "evicted <row> <claim> <fence>"   the key was taken from this claim by force
//
// A row's id is a hash, so a message shows no key. No message grants a lock, and one that is lost costs only time.
import type { Message } from '../rule/step.js';
import type { RowWrite } from './rows.js';

export type Heard =
  | { readonly tag: 'wake' | 'stored'; readonly id: string }
  | { readonly tag: 'evicted'; readonly id: string; readonly claim: number; readonly fence: number };

/** However many of an instance's waiters are let in, it gets one "wake". */
export function encodeMessages(id: string, messages: readonly Message[]): RowWrite['messages'] {
  if (messages.length === 0) return [];
  const distinct = new Map<string, RowWrite['messages'][number]>();
  for (const { instance, claim, news } of messages) {
    const text = news.tag === 'evicted' ? `evicted ${id} ${claim} ${news.fence}` : `${news.tag} ${id}`;
    distinct.set(`${instance} ${text}`, { instance, text });
  }
  return [...distinct.values()];
}

/** Returns `undefined` for a message of a later release. */
export function decodeMessage(text: string): Heard | undefined {
  const [tag, id, claim, fence] = text.split(' ');
  if (tag === 'evicted') return { tag, id, claim: Number(claim), fence: Number(fence) };
  return tag === 'wake' || tag === 'stored' ? { tag, id } : undefined;
}
