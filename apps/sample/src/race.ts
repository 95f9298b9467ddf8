import { setMaxListeners } from 'node:events';
import { type RaceArguments, readArguments, USAGE } from './racing/arguments.js';
import { runRace } from './racing/run-race.js';
import { type Column, formatTable } from './racing/table.js';
import { runCommand } from './supervisor/command.js';
import { withSample } from './supervisor/sample.js';
import { readSettings } from './supervisor/settings.js';

const COLUMNS: Column[] = [
  { title: 'case', align: 'left' },
  { title: 'strategy', align: 'left' },
  { title: 'requests', align: 'right' },
  { title: 'served', align: 'right' },
  { title: 'turned away', align: 'right' },
  { title: 'time', align: 'right' },
  { title: 'verdict', align: 'left' },
];

async function raceAll(url: string, options: RaceArguments, interrupted: AbortSignal): Promise<void> {
  const rows: (string | number)[][] = [];
  const offenders: string[] = [];

  for (const scenario of options.scenarios) {
    console.error(`Racing ${scenario.name}.`);
    const requests = Math.min(options.requests ?? scenario.requests.usual, scenario.requests.most);
    for (const { strategy, safe } of scenario.contenders) {
      const plan = { case: scenario.name, strategy, requests, concurrency: options.concurrency };
      const { served, turnedAway, time, verdict } = await runRace(url, plan, interrupted);
      const judged = `${verdict.holds ? '✓' : '✗'} ${verdict.text}`;
      rows.push([scenario.name, strategy, requests, served, turnedAway, `${time} ms`, judged]);
      if (safe && !verdict.holds) offenders.push(`${scenario.name} under ${strategy}`);
    }
  }

  console.log(`\n${formatTable(COLUMNS, rows)}\n`);
  if (offenders.length > 0) throw new Error(`A safe strategy broke its rule: ${offenders.join(', ')}.`);
  console.log('Every safe strategy kept its rule.');
}

await runCommand(async (interrupted) => {
  const options = readArguments(process.argv.slice(2));
  if (options.help) return console.log(USAGE);
  // Every request under way listens to it.
  setMaxListeners(0, interrupted);
  // Always on a free loopback port, so that it can run beside `npm start`.
  const settings = readSettings({ ...process.env, HOST: '', PORT: '0' });
  const replicas = options.replicas ?? settings.replicas;
  await withSample({ ...settings, replicas, quiet: true }, interrupted, (url) => raceAll(url, options, interrupted));
});
