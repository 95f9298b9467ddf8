import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { addActivitySource, currentActivity } from './activity.js';
import { processWide } from './process-wide.js';

setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');

const waitingFor = (name: string) => ({ activity: () => ({ waiting: [name], held: [] }) });

it('keeps nothing of locks that were dropped without being closed, nor of closed ones', async () => {
  const entries = processWide('activity-sources', () => new Set());
  const inUse = waitingFor('in use');
  const remove = addActivitySource(inUse);
  addActivitySource(waitingFor('dropped'));
  expect(entries.size).toBe(2);

  // A weak reference keeps its target until the end of the turn in which it was made or read.
  for (let round = 0; round < 20 && currentActivity().length > 1; round++) {
    await nextTurn();
    collectGarbage();
  }
  expect([currentActivity(), entries.size]).toEqual([[inUse.activity()], 1]);

  remove();
  expect([currentActivity(), entries.size]).toEqual([[], 0]);
});
