import { basename, join, relative } from 'node:path';
import ts from 'typescript';
import { parseLua } from './lua-tree.js';
import { edited, isLua, type Mutant, type Sources } from './mutant.js';

/** Tells whether mutants compile. It keeps the compiler's work from one mutant to the next. */
export class Compiler {
  private readonly service: ts.LanguageService;
  private current: Mutant | undefined;
  private version = 0;

  constructor(
    private readonly root: string,
    private readonly sources: Sources,
  ) {
    const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), (path) => ts.sys.readFile(path));
    const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, root);
    const isMutated = (path: string): boolean => relative(root, path) === this.current?.file;
    this.service = ts.createLanguageService({
      ...ts.sys,
      useCaseSensitiveFileNames: () => true,
      getCompilationSettings: () => options,
      getCurrentDirectory: () => root,
      getDefaultLibFileName: ts.getDefaultLibFilePath,
      getScriptFileNames: () => [...sources.keys()].filter((file) => !isLua(file)).map((file) => join(root, file)),
      getScriptVersion: (path) => String(isMutated(path) ? this.version : 0),
      getScriptSnapshot: (path) => {
        const text = isMutated(path) ? this.textWith(this.current!) : ts.sys.readFile(path);
        return text === undefined ? undefined : ts.ScriptSnapshot.fromString(text);
      },
    });
  }

  accepts(mutant: Mutant): boolean {
    if (isLua(mutant.file)) return this.acceptsLua(mutant);
    this.current = mutant;
    this.version++;
    return [mutant.file, ...this.filesThatMayBreak(mutant)].every((file) => {
      const path = join(this.root, file);
      return this.service.getSyntacticDiagnostics(path).length + this.service.getSemanticDiagnostics(path).length === 0;
    });
  }

  private acceptsLua(mutant: Mutant): boolean {
    try {
      parseLua(this.textWith(mutant));
      return true;
    } catch {
      return false;
    }
  }

  /**
   * The importers that must be compiled too. Functions declare their types, so a mutant can break an importer only by
   * changing the inferred type of an exported constant.
   */
  private filesThatMayBreak({ file }: Mutant): string[] {
    if (!/^export const \w+ = (?![('\d])/m.test(this.sources.get(file)!)) return [];
    const imported = `/${basename(file, '.ts')}.js'`;
    return [...this.sources].filter(([, text]) => text.includes(imported)).map(([importer]) => importer);
  }

  private textWith(mutant: Mutant): string {
    return edited(this.sources.get(mutant.file)!, [mutant]);
  }
}
