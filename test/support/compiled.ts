// A child process that runs compiled JavaScript starts in half the time of one that loads TypeScript.
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll } from '@jest/globals';
import { build } from 'esbuild';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

const programs = new Map<string, Promise<string>>();
const folders: string[] = [];

afterAll(() => folders.forEach((folder) => rmSync(folder, { recursive: true })));

async function compile(source: string): Promise<string> {
  // The folder is under the project's root, so that the program finds the project's packages.
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const outdir = mkdtempSync(join(ROOT, 'build', 'program-'));
  folders.push(outdir);
  await build({
    entryPoints: [join(ROOT, source)],
    outdir,
    bundle: true,
    // What the program imports with `import()` must still be loaded only then.
    splitting: true,
    keepNames: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    target: 'node20',
    tsconfig: join(ROOT, 'tsconfig.json'),
  });
  return join(outdir, `${basename(source, '.ts')}.js`);
}

/** Compiles a program once for each spec, and returns the file that Node can run. `source` is relative to the project's root. */
export function compiled(source: string): Promise<string> {
  if (!programs.has(source)) programs.set(source, compile(source));
  return programs.get(source)!;
}
