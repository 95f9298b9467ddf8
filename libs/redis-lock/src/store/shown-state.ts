import { shownKey } from '../keys/key-spaces.js';
import type { LockState } from './protocol.js';

/** A store's state as users see it. A holder may be waiting for one of the library's own keys. */
export function shownState(state: LockState): LockState {
  const holders = state.holders.map((holder) => ({ ...holder, waitingFor: holder.waitingFor.map(shownKey) }));
  return { ...state, holders };
}
