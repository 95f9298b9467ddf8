import { LockUsageError } from '../errors.js';
import { keyList, keyText } from './values.js';

/** Reads a value from what a key is built of: a method's arguments, or a request. */
export type Reader<S> = (source: S) => unknown;

/** Gives the reader of a placeholder's path, or throws if there can be no such value. */
export type Resolver<S> = (path: string[]) => Reader<S>;

/** Reads `path` below what `root` reads. A missing step gives `undefined`. */
export function below<S>(root: Reader<S>, path: string[]): Reader<S> {
  return path.reduce<Reader<S>>(
    (parent, step) => (source) => (parent(source) as Record<string, unknown>)?.[step],
    root,
  );
}

function compileTemplate<S>(template: unknown, resolve: Resolver<S>, where: string): (source: S) => string {
  if (typeof template !== 'string' || template === '') {
    throw new LockUsageError(`${where}: the key must be a template, an array of templates, or a function.`);
  }
  const malformed = (): LockUsageError =>
    new LockUsageError(`${where}: the key template "${template}" is malformed. Placeholders look like <id> or <a.b>.`);

  // Text at the even positions, placeholders at the odd ones.
  const parts = template.split(/<([^<>]*)>/).map((part, position): ((source: S) => string) => {
    if (position % 2 === 0) {
      // A "${id}" in plain quotes would quietly give every call the same key.
      if (/[<>]|\$\{/.test(part)) throw malformed();
      return () => part;
    }
    const path = part.trim().split('.');
    if (path.some((step) => !/^[^\s[\]?]+$/.test(step))) throw malformed();
    const read = resolve(path);
    const label = `<${part}>`;
    return (source) => keyText(read(source), label);
  });
  return (source) => parts.reduce((key, part) => key + part(source), '');
}

/** Compiles a template or several, once, into a function that builds the checked keys of a call. */
export function compileTemplates<S>(templates: unknown, resolve: Resolver<S>, where: string): (source: S) => string[] {
  if (!Array.isArray(templates)) {
    const build = compileTemplate(templates, resolve, where);
    return (source) => keyList(build(source));
  }
  const builders = templates.map((template) => compileTemplate(template, resolve, where));
  keyList(templates);
  return (source) => keyList(builders.map((build) => build(source)));
}
