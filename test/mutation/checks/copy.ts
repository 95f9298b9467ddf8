import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync } from 'node:fs';
import { readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { isLua, LIBRARY, type Sources } from '../mutants/mutant.js';

/** What a copy shares with the project, since no mutant changes it. */
const LINKED = ['node_modules', 'test/ecosystem/node_modules', '.cache'];
const GENERATED = `${LIBRARY}/store/redis/script.generated.ts`;

/** Copies the project's files as they are now, committed or not, and returns their paths. */
export function takeSnapshot(project: string, snapshot: string): string[] {
  const listed = execFileSync('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: project,
  });
  const files = String(listed)
    .split('\0')
    .filter((file) => file !== '' && !LINKED.includes(file) && existsSync(join(project, file)));
  rmSync(snapshot, { recursive: true, force: true });
  for (const file of [...files, GENERATED].filter((path) => existsSync(join(project, path))))
    cpSync(join(project, file), join(snapshot, file));
  for (const folder of LINKED.filter((path) => existsSync(join(project, path)))) {
    mkdirSync(dirname(join(snapshot, folder)), { recursive: true });
    symlinkSync(join(project, folder), join(snapshot, folder));
  }
  return files;
}

export function sourcesIn(root: string, files: readonly string[]): Sources {
  const sources = files.filter((file) => file.startsWith(`${LIBRARY}/`) && /(?<!\.spec)\.(ts|lua)$/.test(file));
  return new Map(sources.map((file) => [file, readFileSync(join(root, file), 'utf8')]));
}

/** A copy of the snapshot, in which one check runs at a time. */
export class Copy {
  /** Where the probes and the reporter write. */
  readonly log: string;
  /** Stands for the system's temporary folder. Its path is short, since servers put their sockets there. */
  readonly temporary: string = mkdtempSync(join(tmpdir(), 'mutation-'));
  private changed: string[] = [];

  constructor(
    private readonly snapshot: string,
    readonly root: string,
    /** The command that each check runs under. */
    readonly wrapper: readonly string[],
  ) {
    this.log = join(root, 'mutation.log');
    // PostgreSQL runs as another user.
    chmodSync(this.temporary, 0o755);
    rmSync(root, { recursive: true, force: true });
    cpSync(snapshot, root, { recursive: true, verbatimSymlinks: true });
  }

  /** Makes the copy differ from the snapshot in exactly these files. */
  change(files: Sources = new Map()): void {
    for (const file of this.changed) {
      if (existsSync(join(this.snapshot, file))) cpSync(join(this.snapshot, file), join(this.root, file));
      else rmSync(join(this.root, file));
    }
    for (const [file, text] of files) writeFileSync(join(this.root, file), text);
    this.changed = [...files.keys()];
    if (!this.changed.some(isLua)) return;
    this.changed.push(GENERATED);
    execFileSync(process.execPath, ['--import', 'tsx', 'tools/embed-lua.ts'], { cwd: this.root });
  }

  /** Removes the folders of servers that were killed with their check. The compilers' caches stay. */
  tidy(): void {
    for (const name of readdirSync(this.temporary).filter((entry) => entry.startsWith('nestjs-locked-')))
      rmSync(join(this.temporary, name), { recursive: true, force: true });
  }

  remove(): void {
    for (const folder of [this.root, this.temporary]) rmSync(folder, { recursive: true, force: true });
  }
}
