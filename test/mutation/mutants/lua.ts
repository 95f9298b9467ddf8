// Makes the kinds of change to the Lua that Stryker makes to the TypeScript.
import type { Node } from 'luaparse';
import { type LuaNode, nodesOf, parseLua } from './lua-tree.js';
import type { Edit, Mutant } from './mutant.js';

const OTHER_OPERATORS: Record<string, string[]> = {
  '<': ['<=', '>='],
  '<=': ['<', '>'],
  '>': ['>=', '<='],
  '>=': ['>', '<'],
  '==': ['~='],
  '~=': ['=='],
  '+': ['-'],
  '-': ['+'],
  '*': ['/'],
  '/': ['*'],
  '%': ['*'],
  and: ['or'],
  or: ['and'],
};
const COMPARISONS = new Set(['<', '<=', '>', '>=', '==', '~=']);
const OTHER_FUNCTIONS: Record<string, string> = { 'math.min': 'math.max', 'math.max': 'math.min' };

const rangeOf = (node: Node): LuaNode['range'] => (node as LuaNode).range;

const replacing = (node: Node, ...replacements: string[]): Edit[] =>
  replacements.map((replacement) => ({ start: rangeOf(node)[0], end: rangeOf(node)[1], replacement }));

/** Whether the text has balanced brackets. The range of `(a or b) and c` may leave out the first one. */
function isWhole(code: string): boolean {
  try {
    parseLua(`return ${code}`);
    return true;
  } catch {
    return false;
  }
}

function editsOf(node: LuaNode, text: string): Edit[] {
  const constant = (test: Node): Edit[] =>
    isWhole(text.slice(...rangeOf(test))) ? replacing(test, 'true', 'false') : [];
  switch (node.type) {
    case 'BinaryExpression':
    case 'LogicalExpression': {
      const start = text.indexOf(node.operator, rangeOf(node.left)[1]);
      const end = start + node.operator.length;
      const swaps = (OTHER_OPERATORS[node.operator] ?? []).map((replacement) => ({ start, end, replacement }));
      return [...swaps, ...(COMPARISONS.has(node.operator) ? constant(node) : [])];
    }
    case 'UnaryExpression': {
      const [start] = node.range;
      return node.operator === '#' ? [] : [{ start, end: start + node.operator.length, replacement: '' }];
    }
    case 'IfClause':
    case 'ElseifClause':
      // A comparison gets these mutants in any case.
      return node.condition.type === 'BinaryExpression' ? [] : constant(node.condition);
    case 'BooleanLiteral':
      return replacing(node, String(!node.value));
    case 'StringLiteral':
      return replacing(node, node.raw === "''" ? "'mutant'" : "''");
    case 'MemberExpression': {
      const other = OTHER_FUNCTIONS[text.slice(...node.range)];
      return other ? replacing(node, other) : [];
    }
    case 'CallStatement':
    case 'AssignmentStatement':
      return replacing(node, '');
    default:
      return [];
  }
}

export function luaMutants(file: string, text: string): Mutant[] {
  return nodesOf(parseLua(text)).flatMap((node) => editsOf(node, text).map((edit) => ({ file, ...edit })));
}
