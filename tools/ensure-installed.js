// Plain JavaScript, because it runs before anything that could compile TypeScript is installed.
import { execSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

const folder = process.argv[2] ?? '.';

// npm writes this file last, so an install that was interrupted is done again.
if (!existsSync(join(folder, 'node_modules', '.package-lock.json'))) {
  console.log(`Installing the dependencies of ${join(folder, 'package.json')}. This happens once and takes a minute.`);
  execSync('npm ci --include=dev --ignore-scripts --loglevel=error', { cwd: folder, stdio: 'inherit' });
}
