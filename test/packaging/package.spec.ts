import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { useRedis } from '../support/apps.js';
import { createApp, gitUrl, pack, pathWithNode, run } from './outside.js';

/** The oldest that the package supports, and the newest with long-term support. */
const NODE_VERSIONS = ['20', '24'];

// Outside the repository, so that no app can find its node_modules.
const scratch = mkdtempSync(join(tmpdir(), 'nestjs-locked-packaging-'));
const redis = useRedis();
let packed: Awaited<ReturnType<typeof pack>>;

beforeAll(async () => {
  packed = await pack(scratch);
});
afterAll(() => rmSync(scratch, { recursive: true }));

describe('the tarball', () => {
  const check = (tool: string, ...flags: string[]) =>
    run(scratch, [resolve('test/packaging/node_modules/.bin', tool), packed.tarball, ...flags]);

  test('has the built library and no other code', () => {
    expect(packed.files).toContain('dist/esm/index.js');
    const others = packed.files.filter((file) => !/^dist\/(esm|cjs)\/|^(package\.json|README\.md|LICENSE)$/.test(file));
    expect([...others, ...packed.files.filter((file) => file.includes('.spec.'))]).toEqual([]);
  });

  test('passes publint', async () => {
    await expect(check('publint', '--strict')).resolves.toContain('Linting');
  });

  test('has the right types under every module resolution', async () => {
    expect(await check('attw')).toContain('No problems found');
  });
});

describe.each(['nest10-commonjs', 'nest11-jest', 'nest12-swc', 'nest12-git'])('the outside app %s', (name) => {
  const folder = join(scratch, name);

  // No app sets skipLibCheck, so its build checks the package's declarations too.
  beforeAll(async () => {
    await createApp(name, folder, name.endsWith('git') ? await gitUrl(join(scratch, 'repository')) : packed.tarball);
    await run(folder, ['npm', 'run', 'build']);
  });

  test.each(NODE_VERSIONS)('takes locks on Node %s, and the installed command sees one', async (node) => {
    const prefix = `${name}-${node}:`;
    const env = { PATH: await pathWithNode(node), REDIS_URL: redis.url, LOCK_PREFIX: prefix };

    expect(JSON.parse(await run(folder, ['npm', 'start', '--silent'], env))).toEqual({
      node,
      sale: '7 under stock:7',
      sold: 5,
      free: { key: 'order:1' },
      busyStatus: 409,
      isBusyError: true,
      waited: [1, 2],
    });
    const listed = await run(folder, ['node_modules/.bin/nestjs-locked', 'list', '--json', '--prefix', prefix], env);
    expect(JSON.parse(listed)).toMatchObject([{ key: 'kept' }]);
  });
});
