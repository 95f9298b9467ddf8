// Puts the built package beside the peers, so that all of them run on the same Nest and ioredis.
import { cpSync, rmSync } from 'node:fs';
import '../tools/build.js';

const target = 'bench/node_modules/nestjs-locked';

rmSync(target, { recursive: true, force: true });
for (const name of ['package.json', 'dist']) cpSync(name, `${target}/${name}`, { recursive: true });
