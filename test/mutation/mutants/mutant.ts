export const LIBRARY = 'libs/redis-lock/src';

/** The text of each of the library's files, by its path from the project's root. */
export type Sources = ReadonlyMap<string, string>;

/** Replaces the characters from `start` up to `end`. */
export interface Edit {
  readonly start: number;
  readonly end: number;
  readonly replacement: string;
}

/** One small change to one file of the library. */
export interface Mutant extends Edit {
  readonly file: string;
}

export const isLua = (file: string): boolean => file.endsWith('.lua');

export const lineAt = (text: string, offset: number): number => text.slice(0, offset).split('\n').length;

/** Applies edits that do not overlap. Insertions at one offset keep their order. */
export function edited(text: string, edits: readonly Edit[]): string {
  return edits
    .toSorted((one, other) => one.start - other.start)
    .reduceRight(
      (result, { start, end, replacement }) => result.slice(0, start) + replacement + result.slice(end),
      text,
    );
}

const CONTEXT_LINES = 3;

/** The mutant as a unified diff, which `git apply` takes. */
export function diffOf(mutant: Mutant, text: string): string {
  const lines = text.replace(/\n$/, '').split('\n');
  const [first, last] = [lineAt(text, mutant.start), lineAt(text, mutant.end)];
  const mutated = edited(text, [mutant]).replace(/\n$/, '').split('\n');

  const before = lines.slice(Math.max(0, first - 1 - CONTEXT_LINES), first - 1);
  const removed = lines.slice(first - 1, last);
  const added = mutated.slice(first - 1, last + mutated.length - lines.length);
  const after = lines.slice(last, last + CONTEXT_LINES);
  const range = (changed: string[]): string =>
    `${first - before.length},${before.length + changed.length + after.length}`;
  return [
    `--- a/${mutant.file}`,
    `+++ b/${mutant.file}`,
    `@@ -${range(removed)} +${range(added)} @@`,
    ...before.map((line) => ` ${line}`),
    ...removed.map((line) => `-${line}`),
    ...added.map((line) => `+${line}`),
    ...after.map((line) => ` ${line}`),
    '',
  ].join('\n');
}
