// Joins the Lua files into one TypeScript string, so that the package reads no file at run time and survives bundling.
import { readFileSync, writeFileSync } from 'node:fs';

const folder = new URL('../libs/redis-lock/src/store/redis/', import.meta.url);
const parts = ['uncontended', 'state', 'queue', 'commands'];

const source = parts
  .flatMap((part) => readFileSync(new URL(`lua/${part}.lua`, folder), 'utf8').split('\n'))
  .map((line) => line.trim())
  .filter((line) => line !== '' && !line.startsWith('--'))
  .join('\n');

writeFileSync(new URL('script.generated.ts', folder), `export const SCRIPT: string = ${JSON.stringify(source)};\n`);
