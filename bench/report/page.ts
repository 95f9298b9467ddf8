// The generated parts of two pages: the results in docs/performance.md, and the targets in docs/contributors/benchmark.md.
// Each part stands between two comments, such as <!-- figures --> and <!-- end of figures -->.

import { describeSetting, nodeName, type Results } from '../results.js';
import { describeLoad, WORKLOADS } from '../workloads.js';
import { againstLimitOrPeer, againstPeer, fastestPeer } from './ratios.js';
import { sum } from './statistics.js';
import { instructionRows, pacingRow } from './tables.js';
import { costTargets, losses, NETWORK_FLOOR } from './targets.js';
import { percent, type Row, table, times } from './text.js';

const cell = (ratio: number | undefined): string => (ratio === undefined ? '' : times(ratio));

function ratioRows({ loopback, network }: Results, newer: Results[]): Row[] {
  return Object.entries(WORKLOADS).map(([name, workload]) => ({
    workload: name,
    'processes × callers': describeLoad(workload),
    against: fastestPeer(name, loopback?.[name]) ?? '',
    rate: cell(againstPeer(name, loopback?.[name], 'rate')),
    'rate against the bare lock': cell(workload.limit && againstLimitOrPeer(name, loopback?.[name])),
    'worst wait': cell(againstPeer(name, loopback?.[name], 'worst')),
    [`rate, ${network?.ping.toFixed(1)} ms network`]: cell(againstPeer(name, network?.scores[name], 'rate')),
    ...Object.fromEntries(
      newer.map((results) => [`rate, ${nodeName(results)}`, cell(againstPeer(name, results.loopback?.[name], 'rate'))]),
    ),
  }));
}

/** The results of the oldest Node fill the tables, and each newer one gets a column. */
function figures(all: Results[]): string[] {
  const [results, ...newer] = all;
  const { instructions, rates, cluster } = results;
  const costs = costTargets(results).map(({ what, measured }) => ({ figure: what, measured }));
  const notes = [
    `Measured on ${describeSetting(results)}.`,
    `Lost updates, lost locks and failed calls: ${sum(all.map(losses))}.`,
    cluster && `Three masters of a Cluster ran ${cluster.shares.map(percent).join(', ')} of the commands.`,
  ];
  return [
    table(ratioRows(results, newer)),
    ...(instructions ? [table(instructionRows(instructions))] : []),
    ...(costs.length > 0 ? [table(costs)] : []),
    ...(rates ? [table(rates.map(pacingRow))] : []),
    notes.flatMap((note) => (note ? `- ${note}` : [])).join('\n'),
  ];
}

const verdict = (isMet: boolean): string => (isMet ? 'met' : 'MISSED');

const floorCell = (ratio: number | undefined, floor: number): string =>
  ratio === undefined ? '' : `${times(floor)}: ${verdict(ratio >= floor)}`;

const ceilingCell = (ratio: number | undefined, ceiling: number | undefined): string =>
  ratio === undefined || ceiling === undefined ? '' : `${times(ceiling)}: ${verdict(ratio <= ceiling)}`;

/** The measured values are left out, so that each is printed on one page only. */
function targets([results]: Results[]): string[] {
  const { loopback, network } = results;
  const floors = Object.entries(WORKLOADS).map(([name, { limit = 'fastest peer', floor, worstWait }]) => ({
    workload: name,
    against: limit,
    'rate, at least': floorCell(againstLimitOrPeer(name, loopback?.[name]), floor),
    'worst wait, at most': ceilingCell(againstPeer(name, loopback?.[name], 'worst'), worstWait),
    'rate over the network, at least': floorCell(againstPeer(name, network?.scores[name], 'rate'), NETWORK_FLOOR),
  }));
  const costs = costTargets(results).map(({ what, bound, met }) => ({
    figure: what,
    target: bound,
    result: verdict(met),
  }));
  return [table(floors), ...(costs.length > 0 ? [table(costs)] : [])];
}

/** Returns the page with its generated part replaced. The page's comments say which part that is. */
export function withFigures(page: string, all: Results[]): string {
  for (const [name, blocksOf] of Object.entries({ figures, targets })) {
    const part = new RegExp(`(?<=<!-- ${name} -->\n)[^]*(?=<!-- end of ${name} -->)`);
    if (part.test(page)) return page.replace(part, () => `\n${blocksOf(all).join('\n\n')}\n\n`);
  }
  throw new Error(
    'The page has no part between "<!-- figures -->" or "<!-- targets -->" and its "<!-- end of ... -->".',
  );
}
