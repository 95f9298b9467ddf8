import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const repository = dirname(createRequire(import.meta.url).resolve('nestjs-locked/package.json'));

/** A path in `apps/sample`, for what is read from the source rather than from the build: the page and its snippets. */
export const sourcePath = (...parts: string[]): string => join(repository, 'apps', 'sample', ...parts);
