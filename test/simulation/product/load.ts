// Bundles the source that is in the tree, Lua included. A planted bug is a patch to a copy, which is gone once loaded.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { Logger } from '@nestjs/common';
import { build, type BuildOptions, type Plugin } from 'esbuild';
import { builtRelease, type Release } from '../../../tools/releases.js';
import type { Coverage } from './coverage.js';
import { CRYPTO, REPLACED_GLOBALS } from './globals.js';
import type * as parts from './parts.js';
import { applyPatch, type Patch } from './patch.js';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const SOURCE = 'libs/redis-lock/src';
const PARTS = 'test/simulation/product/parts.ts';
const EMBED_LUA = 'tools/embed-lua.ts';

/** With `standIn`, that release runs in the place of the source, and answers for all of today's promises. */
export type Product = typeof parts & { readonly standIn?: 2 | undefined };

/** Copies of the library in one Node process share their call chains. Simulated processes of two releases must not. */
const OWN_STATE: Plugin = {
  name: 'no shared state',
  setup: (bundler) =>
    bundler.onLoad({ filter: /process-wide\.js$/ }, () => ({
      contents: 'const all = {}; export const processWide = (name, make) => (all[name] ??= make());',
    })),
};

/** The folder is under the project's root, so that a bundle finds the project's packages. */
async function bundle<T>(prepare: (folder: string) => Promise<BuildOptions>): Promise<T> {
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const folder = mkdtempSync(join(ROOT, 'build', 'simulation-'));
  const outfile = join(folder, 'bundle.js');
  try {
    await build({
      ...(await prepare(folder)),
      outfile,
      bundle: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      packages: 'external',
      define: REPLACED_GLOBALS,
      tsconfig: join(ROOT, 'tsconfig.json'),
      logLevel: 'silent',
    });
    return (await import(pathToFileURL(outfile).href)) as T;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

function loadSource(patches: readonly Patch[], coverage?: Coverage): Promise<Product> {
  return bundle(async (folder) => {
    for (const path of [SOURCE, PARTS, EMBED_LUA]) cpSync(join(ROOT, path), join(folder, path), { recursive: true });
    for (const patch of patches) {
      const file = join(folder, SOURCE, patch[0]);
      writeFileSync(file, applyPatch(readFileSync(file, 'utf8'), patch));
    }
    coverage?.instrument(join(folder, SOURCE));
    await import(pathToFileURL(join(folder, EMBED_LUA)).href);
    writeFileSync(join(folder, 'crypto.js'), CRYPTO);
    return { entryPoints: [join(folder, PARTS)], alias: { 'node:crypto': join(folder, 'crypto.js') } };
  });
}

function loadRelease(release: Release): Promise<Pick<Product, 'boot'>> {
  const adapter = fileURLToPath(new URL(`release-${release}.js`, import.meta.url));
  const connections: Plugin = {
    name: 'simulated connections',
    setup: (bundler) =>
      bundler.onResolve({ filter: /^\.\/(clients|connection|servers)\.js$/ }, () => ({ path: adapter })),
  };
  return bundle(async (folder) => {
    writeFileSync(join(folder, 'crypto.js'), CRYPTO);
    return {
      entryPoints: [adapter],
      alias: { release: join(builtRelease(release), 'dist/esm'), 'node:crypto': join(folder, 'crypto.js') },
      // The first release has no transport to replace, so the adapter stands in for its connections.
      plugins: release === 1 ? [connections] : [OWN_STATE],
    };
  });
}

let releases: Record<Release, Pick<Product, 'boot'>> | undefined;

export async function loadProduct(patches: readonly Patch[] = [], standIn?: 2, coverage?: Coverage): Promise<Product> {
  Logger.overrideLogger(false);
  const source = await loadSource(patches, coverage);
  const earlier = (releases ??= { 1: await loadRelease(1), 2: await loadRelease(2) });
  return {
    ...source,
    standIn,
    boot(process, plan) {
      const release = process.plan.release ?? standIn;
      return (release ? earlier[release] : source).boot(process, plan);
    },
  };
}
