// A probe stands where a mutant will be, changes no behaviour, and writes "probe <the mutant's index>" when it is run.
import { dirname, relative } from 'node:path';
import ts from 'typescript';
import { type LuaNode, nodesOf, parseLua } from '../mutants/lua-tree.js';
import { type Edit, edited, isLua, LIBRARY, type Mutant, type Sources } from '../mutants/mutant.js';

type Place = Pick<Mutant, 'file' | 'start' | 'end'>;

const PROBE_MODULE = `${LIBRARY}/mutation-probe`;

/**
 * A probe on a hot path writes once in 2 ms at most. That limit starts anew with each test, since a whole test can take
 * less. Fake timers leave the imported `performance` alone.
 */
const probeModule = (log: string): string => `
import { appendFileSync } from 'node:fs';
import { performance as clock } from 'node:perf_hooks';
const writtenAt: number[] = [];
let lastTest: string | undefined;
export function mutationProbe(index: number): void {
  const test = (globalThis as any)[Symbol.for('$$jest-matchers-object')]?.state.currentTestName;
  if (test !== lastTest) [lastTest, writtenAt.length] = [test, 0];
  if (clock.now() - writtenAt[index] < 2) return;
  appendFileSync(${JSON.stringify(log)}, 'probe ' + index + '\\n');
  writtenAt[index] = clock.now();
}
`;

const insertion = (at: number, replacement: string): Edit => ({ start: at, end: at, replacement });

/** The nodes that contain the place, innermost first. */
function nodesAround({ file, start, end }: Place, text: string): ts.Node[] {
  const inside = (node: ts.Node): ts.Node[] => {
    const child = node.forEachChild((next) => (next.getStart() <= start && end <= next.end ? next : undefined));
    return child ? [...inside(child), node] : [node];
  };
  return inside(ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true));
}

/** Whether the expression may be skipped, or run later than the code around it. */
function isBranch(node: ts.Node): boolean {
  const { parent } = node;
  if (ts.isArrowFunction(parent)) return parent.body === node;
  if (ts.isPropertyDeclaration(parent) || ts.isParameter(parent)) return parent.initializer === node;
  if (ts.isConditionalExpression(parent)) return parent.condition !== node;
  return (
    ts.isBinaryExpression(parent) && parent.right === node && /^(&&|\|\||\?\?)/.test(parent.operatorToken.getText())
  );
}

function typeScriptProbe(place: Place, text: string, index: number): Edit[] {
  const call = `mutationProbe(${index})`;
  for (const node of nodesAround(place, text).slice(0, -1)) {
    const [start, end] = [node.getStart(), node.end];
    if (ts.isBlock(node)) return [insertion(start + 1, `${call};`)];
    if (isBranch(node)) return [insertion(start, `(${call}, `), insertion(end, ')')];
    if (!ts.isStatement(node)) continue;
    if ('statements' in node.parent) return [insertion(start, `${call};`)];
    return [insertion(start, `{${call};`), insertion(end, '}')];
  }
  return [];
}

/** A script cannot write to a file, so its probe writes to Redis's log. The survey copies that log into its own. */
function luaProbe({ start, end }: Place, text: string, index: number): Edit[] {
  const isAround = ({ type, range }: LuaNode): boolean =>
    type.endsWith('Statement') && range[0] <= start && end <= range[1];
  const statement = nodesOf(parseLua(text)).findLast(isAround);
  return statement ? [insertion(statement.range[0], `redis.log(3, 'probe ${index}'); `)] : [];
}

/** If the place is in the value of a top-level constant and outside any function, returns the name of that constant. */
function constantAt(place: Place, text: string): string | undefined {
  if (isLua(place.file)) return /^local ([A-Z_]+) = $/.exec(text.slice(0, place.start).split('\n').at(-1)!)?.[1];
  const [, ...around] = nodesAround(place, text);
  if (around.some(ts.isFunctionLike)) return undefined;
  const name = around.find(ts.isVariableDeclaration)?.name;
  return name && ts.isIdentifier(name) ? name.text : undefined;
}

/** Every test loads every constant. So a constant counts as reached where a function uses it. */
function placesOf(mutant: Mutant, sources: Sources): Place[] {
  const name = constantAt(mutant, sources.get(mutant.file)!);
  if (!name) return [mutant];
  const uses = [...sources].flatMap(([file, text]) =>
    [...text.matchAll(new RegExp(`\\b${name}\\b`, 'g'))]
      .map(({ index }) => ({ file, start: index, end: index + name.length }))
      .filter((place) => isLua(file) || isUseInFunction(place, text)),
  );
  return uses.length > 0 ? uses : [mutant];
}

function isUseInFunction(place: Place, text: string): boolean {
  const nodes = nodesAround(place, text);
  return ts.isIdentifier(nodes[0]) && nodes.some(ts.isFunctionLike) && !nodes.some(ts.isTypeNode);
}

/** The files that change when each mutant gets its probes. Those in TypeScript append to the file `log`. */
export function withProbes(sources: Sources, mutants: readonly Mutant[], log: string): Sources {
  const edits = new Map<string, Edit[]>();
  for (const [index, mutant] of mutants.entries()) {
    for (const place of placesOf(mutant, sources)) {
      // The build accepts only constants in this file, so it can have no probe.
      if (place.file.endsWith('/constants.lua')) continue;
      const probe = (isLua(place.file) ? luaProbe : typeScriptProbe)(place, sources.get(place.file)!, index);
      edits.set(place.file, [...(edits.get(place.file) ?? []), ...probe]);
    }
  }

  const changed = new Map([[`${PROBE_MODULE}.ts`, probeModule(log)]]);
  for (const [file, probes] of edits) {
    const probeImport = `import { mutationProbe } from './${relative(dirname(file), PROBE_MODULE)}.js';\n`;
    changed.set(file, edited(sources.get(file)!, probes) + (isLua(file) ? '' : probeImport));
  }
  return changed;
}
