import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { draw } from './mutants/draw.js';
import { luaMutants } from './mutants/lua.js';
import { diffOf, edited } from './mutants/mutant.js';

const mutatedLua = (text: string): string[] => luaMutants('a.lua', text).map((mutant) => edited(text, [mutant]));

describe('the mutants of Lua', () => {
  it('change operators and conditions', () => {
    expect(mutatedLua('return a + 1 < b or not c')).toEqual([
      'return a + 1 < b and not c',
      'return a + 1 <= b or not c',
      'return a + 1 >= b or not c',
      'return true or not c',
      'return false or not c',
      'return a - 1 < b or not c',
      'return a + 1 < b or  c',
    ]);
  });

  it('drop statements, empty strings and swap min for max, and leave comments alone', () => {
    expect(mutatedLua("if a then f('x', math.min) end -- a < b")).toEqual([
      "if true then f('x', math.min) end -- a < b",
      "if false then f('x', math.min) end -- a < b",
      'if a then  end -- a < b',
      "if a then f('', math.min) end -- a < b",
      "if a then f('x', math.max) end -- a < b",
    ]);
  });

  it('replace a condition that starts or ends with a bracket', () => {
    const mutated = mutatedLua('if (a or b) and (c or d) then end');
    expect(mutated).toEqual(expect.arrayContaining(['if true then end', 'if (a or b) or (c or d) then end']));
  });
});

describe('the draw', () => {
  const all = Array.from({ length: 100 }, (_, start) => ({ file: 'a.ts', start, end: start, replacement: '' }));

  it('depends on the seed alone', () => {
    expect(draw(all.toReversed(), 1, 10, () => true)).toEqual(draw(all, 1, 10, () => true));
    expect(draw(all, 2, 10, () => true)).not.toEqual(draw(all, 1, 10, () => true));
  });

  it('draws again for a mutant that does not compile', () => {
    const sample = draw(all, 1, 10, ({ start }) => start % 2 === 0);
    expect(sample.map(({ start }) => start % 2)).toEqual(Array(10).fill(0));
  });
});

it.each([
  [0, 1, 'x'],
  [8, 13, ''],
  [10, 11, 'x\ny'],
  [18, 19, 'x'],
])('writes a diff that git applies, for the characters %i to %i', (start, end, replacement) => {
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-locked-'));
  const [text, mutant] = ['0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n', { file: 'a.ts', start, end, replacement }];
  writeFileSync(join(folder, 'a.ts'), text);
  execFileSync('git', ['apply'], { cwd: folder, input: diffOf(mutant, text) });
  expect(readFileSync(join(folder, 'a.ts'), 'utf8')).toBe(edited(text, [mutant]));
  rmSync(folder, { recursive: true });
});
