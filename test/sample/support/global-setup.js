import { execSync } from 'node:child_process';
import { tsImport } from 'tsx/esm/api';
import findRedis from '../../support/global-setup.js';

// Building and starting the sample takes longer than most of its test files, so they share one.
export default async function globalSetup() {
  await findRedis();
  execSync('npm run --silent build:sample', { stdio: 'inherit' });
  const { startSample } = await tsImport('./running-sample.ts', import.meta.url);
  const { url, redisUrl, databaseUrl, stop } = await startSample();
  process.env.SHARED_SAMPLE = JSON.stringify({ url, redisUrl, databaseUrl });
  globalThis.stopSharedSample = stop;
}
