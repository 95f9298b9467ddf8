import { createHash } from 'node:crypto';
import { luaMutants } from './lua.js';
import { isLua, type Mutant, type Sources } from './mutant.js';
import { typeScriptMutants } from './typescript.js';

export async function allMutants(sources: Sources): Promise<Mutant[]> {
  const mutants: Mutant[] = [];
  for (const [file, text] of sources)
    mutants.push(...(isLua(file) ? luaMutants(file, text) : await typeScriptMutants(file, text)));
  return mutants;
}

/** The first `size` mutants that compile, in an order that the seed decides. Each mutant has the same chance. */
export function draw(all: Mutant[], seed: number, size: number, compiles: (mutant: Mutant) => boolean): Mutant[] {
  const shuffled = all
    .map((mutant) => ({
      mutant,
      rank: createHash('sha256')
        .update(JSON.stringify([seed, mutant]))
        .digest('hex'),
    }))
    .toSorted((one, other) => (one.rank < other.rank ? -1 : 1));
  const sample: Mutant[] = [];
  for (const { mutant } of shuffled) {
    if (sample.length === size) break;
    if (compiles(mutant)) sample.push(mutant);
  }
  return sample;
}
