// Finds the names of a method's parameters by parsing its source, since JavaScript keeps them nowhere else.
import { type AnyNode, type Expression, type Options, parseExpressionAt, type Pattern } from 'acorn';
import { LockUsageError } from '../errors.js';
import { below, type Reader, type Resolver } from './template.js';

type Readers = Map<string, Reader<unknown[]>>;

const PARSER_OPTIONS: Options = {
  ecmaVersion: 'latest',
  checkPrivateFields: false,
  allowSuperOutsideMethod: true,
  allowImportExportEverywhere: true,
};

function parameterPatterns(method: Function): Pattern[] {
  const source = Function.prototype.toString.call(method);
  // A method parses only inside an object, a function or an arrow only outside, and a Proxy's source in neither.
  for (const text of [`{${source}}`, source]) {
    try {
      let node: AnyNode = parseExpressionAt(text, 0, PARSER_OPTIONS);
      if (node.type === 'ObjectExpression' && node.properties[0].type === 'Property') node = node.properties[0].value;
      if ('params' in node) return node.params;
    } catch {
      continue;
    }
  }
  return [];
}

function propertyName(property: { key: Expression; computed: boolean }): string | undefined {
  if (property.key.type === 'Literal') return String(property.key.value);
  return property.key.type === 'Identifier' && !property.computed ? property.key.name : undefined;
}

/** The value of a default that is written out in full. Any other default cannot be known, and is `undefined`. */
function literalValue(node: AnyNode | null): unknown {
  const all = (nodes: (AnyNode | null)[]): unknown[] | undefined => {
    const values = nodes.map(literalValue);
    return values.includes(undefined) ? undefined : values;
  };
  switch (node?.type) {
    case 'Literal':
      return node.value;
    case 'TemplateLiteral':
      return node.expressions.length === 0 ? node.quasis[0].value.cooked : undefined;
    case 'UnaryExpression': {
      const value = literalValue(node.argument);
      return node.operator === '-' && (typeof value === 'number' || typeof value === 'bigint') ? -value : undefined;
    }
    case 'ArrayExpression':
      return all(node.elements);
    case 'ObjectExpression': {
      const entries = all(node.properties);
      return entries && Object.fromEntries(entries as [string, unknown][]);
    }
    case 'Property': {
      const entry = [propertyName(node), literalValue(node.value)];
      return entry.includes(undefined) ? undefined : entry;
    }
    default:
      return undefined;
  }
}

function bindList(patterns: (Pattern | null)[], read: Reader<unknown[]>, readers: Readers): void {
  patterns.forEach((pattern, position) => {
    if (pattern?.type === 'RestElement') {
      bind(pattern.argument, (args) => (read(args) as unknown[] | undefined)?.slice?.(position), readers);
    } else if (pattern) {
      bind(pattern, below(read, [String(position)]), readers);
    }
  });
}

/** Adds a reader for each name that `pattern` binds, given the reader of the value that it takes apart. */
function bind(pattern: Pattern, read: Reader<unknown[]>, readers: Readers): void {
  if (pattern.type === 'Identifier') {
    readers.set(pattern.name, read);
  } else if (pattern.type === 'AssignmentPattern') {
    const fallback = literalValue(pattern.right);
    const inner: Readers = new Map();
    bind(pattern.left, (args) => (read(args) === undefined ? fallback : read(args)), inner);
    // Under a default that cannot be known, the defaults further in may not be what the method sees either.
    for (const [name, reader] of inner) {
      readers.set(
        name,
        fallback === undefined ? (args) => (read(args) === undefined ? undefined : reader(args)) : reader,
      );
    }
  } else if (pattern.type === 'ArrayPattern') {
    bindList(pattern.elements, read, readers);
  } else if (pattern.type === 'ObjectPattern') {
    for (const property of pattern.properties) {
      if (property.type === 'RestElement') bind(property.argument, read, readers);
      else if (propertyName(property)) bind(property.value, below(read, [propertyName(property)!]), readers);
    }
  }
}

function parameterReaders(method: Function): Readers {
  const readers: Readers = new Map();
  bindList(parameterPatterns(method), (args) => args, readers);
  return readers;
}

/**
 * Resolves placeholders against a method's parameters. Other decorators may have hidden the method behind a wrapper,
 * so there are several `candidates` for it, the likeliest first.
 */
export function parameterResolver(candidates: Function[], where: string): Resolver<unknown[]> {
  let parsed: Readers[] | undefined;
  return ([name, ...path]) => {
    if (/^\d+$/.test(name)) return below((args) => args, [name, ...path]);
    parsed ??= candidates.map(parameterReaders);
    const read = parsed.find((readers) => readers.has(name))?.get(name);
    if (read) return below(read, path);
    const names = [...new Set(parsed.flatMap((readers) => [...readers.keys()]))];
    throw new LockUsageError(
      `${where}: <${name}> names no parameter. The parameters are: ${names.join(', ') || '(none)'}. ` +
        'In a minified build, use a position such as <0>.',
    );
  };
}
