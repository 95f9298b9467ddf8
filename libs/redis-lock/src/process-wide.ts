/** State that the ESM and CommonJS copies of the package share, when one process loads both. */
export function processWide<T>(name: string, create: () => T): T {
  return ((globalThis as Record<symbol, T>)[Symbol.for(`nestjs-locked:${name}`)] ??= create());
}
