import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { freePort } from '../../tools/redis-server.js';
import { bootApp, logged, startRedis } from '../support/apps.js';
import { forThisTest, unavailableError } from '../support/faults.js';
import { Relay } from '../support/relay.js';
import { HOST } from '../support/topology.js';
import { until } from '../support/waiting.js';
import { expectToWorkOver } from './every-feature.js';

const folder = mkdtempSync(join(tmpdir(), 'nestjs-locked-tls-'));
const [keyFile, certificateFile] = [join(folder, 'key.pem'), join(folder, 'certificate.pem')];
let key: Buffer;
let cert: Buffer;

beforeAll(() => {
  const request = `req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:${HOST}`;
  execFileSync('openssl', [...request.split(' '), '-keyout', keyFile, '-out', certificateFile], { stdio: 'pipe' });
  [key, cert] = [readFileSync(keyFile), readFileSync(certificateFile)];
});
afterAll(() => rmSync(folder, { recursive: true }));

/** Gives the port of a server that speaks only TLS. */
async function startTlsRedis(checksClients: 'yes' | 'no' = 'no'): Promise<number> {
  const port = await freePort();
  const files = [`tls-key-file ${keyFile}`, `tls-cert-file ${certificateFile}`, `tls-ca-cert-file ${certificateFile}`];
  await startRedis({ config: ['port 0', `tls-port ${port}`, `tls-auth-clients ${checksClients}`, ...files] });
  return port;
}

describe('over TLS', () => {
  it('everything works, with a client certificate too', async () => {
    await expectToWorkOver({ host: HOST, port: await startTlsRedis('yes'), tls: { ca: cert, cert, key } });
  });

  it('a server with an unknown certificate is refused, and the warning and the error say why', async () => {
    const { locks } = await bootApp({ connection: `rediss://${HOST}:${await startTlsRedis()}` });

    expect(String((await unavailableError(locks)).cause)).toMatch(/self.signed certificate/);
    expect(logged[0].text).toMatch(/self.signed certificate/);
  });

  // A relay cannot lose a SYN, but to ioredis a TLS handshake without an answer is the same: a connection in the making.
  it('an attempt to reconnect that gets no answer is given up long before its connectTimeout', async () => {
    const port = await startTlsRedis();
    const silent = await startRedis();
    silent.signal('SIGSTOP');
    const relay = await forThisTest(Relay.start(port));
    const connection = { host: HOST, port: relay.port, tls: { ca: cert }, connectTimeout: 60_000 };
    const { locks } = await bootApp({ connection });
    await locks.withLock('key', () => undefined);

    const before = new Set(relay.links);
    relay.target = silent.port;
    relay.cut();
    await until(() => [...relay.links].some((link) => !before.has(link)));
    await unavailableError(locks);
    relay.target = port;

    expect(await locks.withLock('key', () => 'entered')).toBe('entered');
  });
});
