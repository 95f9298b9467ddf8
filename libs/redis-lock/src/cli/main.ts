#!/usr/bin/env node
import { execute } from './execute.js';

const { status, text } = await execute(process.argv.slice(2), process.env);
if (status === 0) console.log(text);
else console.error(text);
process.exitCode = status;
