// Stryker's instrumenter lists the mutants of the TypeScript. Nothing else of Stryker is used.
import { Instrumenter } from '@stryker-mutator/instrumenter';
import type { Mutant } from './mutant.js';

type Logger = ConstructorParameters<typeof Instrumenter>[0];
const SILENT = { debug() {}, info() {}, warn() {}, isDebugEnabled: () => false } as unknown as Logger;

/** These mutators change an operator's precedence. In `a && b && c`, replacing `a && b` must give `(a || b) && c`. */
const NEED_BRACKETS = new Set(['LogicalOperator']);

export async function typeScriptMutants(file: string, text: string): Promise<Mutant[]> {
  const { mutants } = await new Instrumenter(SILENT).instrument([{ name: file, content: text, mutate: true }], {
    plugins: null,
    excludedMutations: [],
    ignorers: [],
  });
  const lineStarts = [0, ...[...text.matchAll(/\n/g)].map(({ index }) => index + 1)];
  return mutants.map(({ location: { start, end }, mutatorName, replacement }) => ({
    file,
    start: lineStarts[start.line] + start.column,
    end: lineStarts[end.line] + end.column,
    replacement: NEED_BRACKETS.has(mutatorName) ? `(${replacement})` : replacement,
  }));
}
