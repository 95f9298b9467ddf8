// The defaults are read here, since a test that used them would connect to whatever listens at the default address.
import { expect, it } from '@jest/globals';
import { moduleSettings } from './module-settings.js';
import { postgresSettings } from './postgres-settings.js';

const COMMON = { prefix: 'lock:', maxWaiters: 10_000, drainTimeout: 10_000, onDeadlock: 'log', leaders: true };

it("the modules have the manual's defaults", () => {
  expect(moduleSettings()).toMatchObject({ ...COMMON, connection: 'redis://127.0.0.1:6379', replicas: 0 });
  const postgres = postgresSettings({ connection: 'memory://' });
  expect(postgres).toMatchObject({ ...COMMON, table: 'nestjs_locks', createTable: true, listen: true });
});

it('a connection whose variable is not set is told from one that is left out', () => {
  expect(moduleSettings({ connection: undefined }).connection).toStrictEqual({ url: undefined });
});

it('text from the environment is read as the number or the boolean that it spells', () => {
  const given: object = { replicas: ' 12 ', maxWaiters: 'Infinity', leaders: 'False', defaults: { fair: 'TRUE' } };
  const read = { replicas: 12, maxWaiters: Infinity, leaders: false, defaults: { fair: true } };
  expect(moduleSettings(given)).toMatchObject(read);
});
