// The command with TLS and users of their own, on the topologies for which it builds its connection itself.
import { expect, it } from '@jest/globals';
import { execute } from '../../libs/redis-lock/src/cli/execute.js';
import { freePort } from '../../tools/redis-server.js';
import { bootApp, connect, startRedis } from '../support/apps.js';
import { certificates } from '../support/certificates.js';
import { forThisTest } from '../support/faults.js';
import { tlsRedis } from '../support/stand-ins.js';
import { HOST, untilServers } from '../support/topology.js';
import { hold } from '../support/waiting.js';

const { files, texts } = certificates();
const tls = { ca: texts.ca };
const ONLY_SHOP = ['user shop on >s3cret ~* &* +@all', 'user default off'];

it('reaches a Cluster', async () => {
  const { port } = await forThisTest(
    tlsRedis(['cluster-enabled yes', 'tls-cluster yes', `cluster-announce-ip ${HOST}`, ...ONLY_SHOP]),
  );
  const url = `rediss://shop:s3cret@${HOST}:${port}`;
  const admin = connect(url, { tls });
  await admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
  await untilServers(async () => (await admin.cluster('INFO')).includes('cluster_state:ok'));

  expect(await execute(['list', '--cluster', '--json', '--ca', files.ca, '--url', url], {})).toEqual({
    status: 0,
    text: '[]',
  });
});

it("reaches a Sentinel, and its master's database", async () => {
  const [master, port] = [await forThisTest(tlsRedis(ONLY_SHOP)), await freePort()];
  const config = [
    'port 0',
    `tls-port ${port}`,
    `tls-key-file ${files.key}`,
    `tls-cert-file ${files.cert}`,
    `tls-ca-cert-file ${files.ca}`,
    'tls-auth-clients no',
    'tls-replication yes',
    'user watcher on >other ~* &* +@all',
    'user default off',
    `sentinel monitor locks ${HOST} ${master.port} 1`,
    'sentinel auth-user locks shop',
    'sentinel auth-pass locks s3cret',
  ];
  await startRedis({ sentinel: true, config });
  const urlOf = (to: number) => `rediss://shop:s3cret@${HOST}:${to}/3`;
  await hold((await bootApp({ connection: { url: urlOf(master.port), tls } })).locks, 'k');

  const environment = { REDIS_URL: urlOf(port), REDIS_SENTINEL_USERNAME: 'watcher', REDIS_SENTINEL_PASSWORD: 'other' };
  expect(await execute(['list', '--sentinel', 'locks', '--ca', files.ca], environment)).toEqual({
    status: 0,
    text: expect.stringMatching(/ k$/),
  });
});
