import { readFileSync } from 'node:fs';
import { sourcePath } from '../source-path.js';
import type { CodeReference } from './scenario.js';

/** A method with its comment and decorators, cut from the source so that the page shows the code that runs. */
export function snippet({ file, method }: CodeReference): string {
  const source = readFileSync(sourcePath('src', file), 'utf8').replaceAll('\r\n', '\n');
  const found = new RegExp(String.raw`^(  (//|@).*\n)*  async ${method}\b[^]*?^  }$`, 'm').exec(source);
  if (!found) throw new Error(`${file} has no method ${method}`);
  return found[0].replace(/^ {2}/gm, '');
}
