import { appendFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { deal } from './faults/schedule.js';
import { Journal, readHistory } from './history/journal.js';
import { Random } from './random.js';
import { FencedStorage } from './storage.js';

it('deals the same faults for the same seed, and all of them in each round', () => {
  const faults = [{ name: 'a' }, { name: 'b', copies: 3 }, { name: 'c' }, { name: 'd' }];
  const dealt = (seed: string) => {
    const lane = deal(faults, new Random(seed));
    return Array.from({ length: 3 }, () => Array.from({ length: 6 }, () => lane.next().value.name).join(''));
  };
  expect(dealt('1')).toEqual(dealt('1'));
  expect(dealt('1')).not.toEqual(dealt('2'));
  expect(dealt('1')[0][0]).toBe('a');
  expect(dealt('1').map((round) => round.split('').sort().join(''))).toEqual(['abbbcd', 'abbbcd', 'abbbcd']);
});

it('refuses a stale fence in storage, and cannot tell two holders of one fence apart', () => {
  const events: string[] = [];
  const storage = new FencedStorage({ record: ({ type }) => void events.push(type) });
  const read = (fence: number) => storage.serve({ verb: 'read', id: 0, call: 'a', key: 'k', fence });
  const write = (fence: number, value: number) =>
    storage.serve({ verb: 'write', id: 0, call: 'a', key: 'k', fence, value });
  expect([read(1), read(2), write(1, 1), read(1), write(3, 1)]).toEqual([0, 0, undefined, undefined, undefined]);
  expect([read(2), write(2, 1), write(2, 1), read(3)]).toEqual([0, 1, 1, 1]);
  expect(events).toEqual(['refused', 'refused', 'refused', 'written', 'written']);
});

it('reads back the journals of several processes, without a line that a kill cut short', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
  try {
    for (const process of ['w1', 'w2']) {
      const journal = new Journal(folder, process);
      journal.record({ type: 'exit', process }, 1.5);
      journal.close();
    }
    appendFileSync(join(folder, 'w1.jsonl'), '{"at":2,"type":"ex');
    expect((await readHistory(folder)).all('exit')).toEqual([
      { type: 'exit', process: 'w1', at: 1.5 },
      { type: 'exit', process: 'w2', at: 1.5 },
    ]);
  } finally {
    rmSync(folder, { recursive: true });
  }
});
