// The steps that somebody outside this repository takes to get the package and use it.
import { execFile } from 'node:child_process';
import { cpSync, existsSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';

/** Without what `npm run` adds, which would lend this repository's tools and settings to an outside app. */
const ENVIRONMENT = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('npm_'))),
  PATH: process.env
    .PATH!.split(delimiter)
    .filter((folder) => !folder.includes('node_modules'))
    .join(delimiter),
};

/** Gives a command's standard output, and rejects with all its output if it fails. */
export function run(cwd: string, [program, ...args]: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
  return new Promise((succeed, fail) =>
    execFile(program, args, { cwd, env: { ...ENVIRONMENT, ...env } }, (error, stdout) =>
      error ? fail(new Error(`${error.message}\n${stdout}`)) : succeed(stdout),
    ),
  );
}

/** Installs conda-forge's Node under `.cache`, and gives a PATH that starts with it. */
export async function pathWithNode(major: string): Promise<string> {
  const folder = resolve('.cache', `nodejs-${major}`);
  if (!existsSync(join(folder, 'bin', 'node'))) {
    await run('.', [
      'micromamba',
      'create',
      '-yqp',
      folder,
      '--override-channels',
      '-c',
      'conda-forge',
      `nodejs=${major}`,
    ]);
  }
  return join(folder, 'bin') + delimiter + ENVIRONMENT.PATH;
}

/** Runs `npm pack`, and gives the tarball and the names of its files. */
export async function pack(folder: string): Promise<{ tarball: string; files: string[] }> {
  const [{ filename, files }] = JSON.parse(await run('.', ['npm', 'pack', '--json', '--pack-destination', folder]));
  return { tarball: join(folder, filename), files: files.map(({ path }: { path: string }) => path) };
}

/** The URL of a new repository with the files of this one as they are now, committed or not. */
export async function gitUrl(folder: string): Promise<string> {
  const files = await run('.', ['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard']);
  for (const file of files.split('\0').filter(existsSync)) cpSync(file, join(folder, file));
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
  await run(folder, ['git', 'init']);
  await run(folder, ['git', 'add', '.']);
  await run(folder, ['git', ...author, 'commit', '--quiet', '--message', 'Snapshot']);
  return `git+${pathToFileURL(folder).href}`;
}

/** Makes one of `apps/` in `folder`, and installs its dependencies and the package from `source`. */
export async function createApp(name: string, folder: string, source: string): Promise<void> {
  cpSync('test/packaging/apps/shared', join(folder, 'src'), { recursive: true });
  cpSync(join('test/packaging/apps', name), folder, { recursive: true });
  await run(folder, ['npm', 'install', '--include=dev', '--prefer-offline', '--no-audit', source]);
}
