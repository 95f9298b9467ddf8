// Compiles TypeScript for Jest, one file at a time. Unlike ts-jest, it loads the compiler only for a file that is not in
// Jest's cache, which saves half a second in each process.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const read = (path) => readFileSync(new URL(path, import.meta.url), 'utf8');

const tsconfig = read('../../tsconfig.json');
const setUp = [tsconfig, read(import.meta.url), require('typescript/package.json').version].join('\0');

export default {
  createTransformer: () => ({
    getCacheKey: (source, path, { instrument }) =>
      createHash('sha1').update([setUp, path, instrument, source].join('\0')).digest('hex'),

    process(source, fileName) {
      const ts = require('typescript');
      const { outputText, diagnostics } = ts.transpileModule(source, {
        fileName,
        reportDiagnostics: true,
        compilerOptions: {
          ...JSON.parse(tsconfig).compilerOptions,
          module: 'esnext',
          moduleResolution: 'bundler',
          inlineSourceMap: true,
          rootDir: undefined,
          outDir: undefined,
        },
      });
      if (diagnostics.length > 0) throw new SyntaxError(ts.formatDiagnostics(diagnostics, ts.createCompilerHost({})));
      return { code: outputText };
    },
  }),
};
