// Counts which branches of the core and the features a run takes. A branch is what Istanbul takes for one: each way through
// an `if`, a `?:` or a `switch`, each operand of `&&`, `||` and `??`, and each default value.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInstrumenter } from 'istanbul-lib-instrument';

const FOLDERS = ['core', 'features'];
const COUNTERS = 'simulatedCoverage';

interface Position {
  readonly line?: number;
  readonly column?: number;
}

interface Branching {
  readonly type: string;
  readonly loc: { readonly start: Position };
  readonly locations: { readonly start: Position; readonly end: Position }[];
}

interface CountedFile {
  readonly branchMap: Record<string, Branching>;
  /** How often each way of each branching was taken. */
  readonly b: Record<string, number[]>;
}

function describeBranch({ type, loc, locations }: Branching, way: number, lines: string[]): string {
  const { start, end } = type === 'if' ? { start: loc.start, end: {} as Position } : locations[way];
  const code = lines[start.line! - 1].slice(start.column, end.line === start.line ? end.column : undefined);
  return `${start.line}: ${type === 'if' ? `never ${way === 0}` : 'never run'}: ${code}`;
}

export class Coverage {
  /** Every file is here, also one that the simulation never loads. */
  private readonly files = new Map<string, { readonly lines: string[]; readonly unused: CountedFile }>();

  /** Adds counters to a copy of the library's source. */
  instrument(source: string): void {
    const instrumenter = createInstrumenter({
      coverageVariable: COUNTERS,
      esModules: true,
      compact: false,
      parserPlugins: ['typescript'],
    });
    const paths = FOLDERS.flatMap((folder) =>
      readdirSync(join(source, folder), { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name)),
    );
    for (const path of paths.filter((name) => /(?<!\.spec)\.ts$/.test(name)).toSorted()) {
      const text = readFileSync(join(source, path), 'utf8');
      writeFileSync(join(source, path), instrumenter.instrumentSync(text, path));
      this.files.set(path, { lines: text.split('\n'), unused: instrumenter.lastFileCoverage() });
    }
  }

  /** A line for each branch that was not taken, and the totals. */
  report(): string {
    const counted: Record<string, CountedFile | undefined> = Reflect.get(globalThis, COUNTERS);
    const missed: string[] = [];
    let total = 0;
    for (const [path, { lines, unused }] of this.files) {
      const { branchMap, b } = counted[path] ?? unused;
      for (const [id, counts] of Object.entries(b)) {
        total += counts.length;
        for (const [way, count] of counts.entries())
          if (count === 0) missed.push(`${path}:${describeBranch(branchMap[id], way, lines)}`);
      }
    }
    const reached = total - missed.length;
    const share = (Math.floor((reached / total) * 1000) / 10).toFixed(1);
    return ['Branches that were not reached:', ...missed, `branches=${total} reached=${reached} share=${share}%`].join(
      '\n',
    );
  }
}
