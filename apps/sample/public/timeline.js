import { duration, svg } from './dom.js';

const PLOT_HEIGHT = 300;
const ROW_HEIGHT = { least: 2, most: 26 };
const AXIS_HEIGHT = 24;
const MARGIN = 6;

export const describeCall = ({ call }) =>
  `${call.method} ${decodeURIComponent(call.path)} ${call.body ? JSON.stringify(call.body) : ''}`;

export const describeAnswer = ({ status, answer }) => `${status} ${answer.message ?? JSON.stringify(answer)}`;

/** Requests for one key go together, in the order in which they got to work, so that taking turns looks like stairs. */
function inRows(visits) {
  const keys = [...new Set(visits.map(({ key }) => key))];
  const turn = ({ work, end }) => work?.start ?? end;
  return visits.toSorted((a, b) => keys.indexOf(a.key) - keys.indexOf(b.key) || turn(a) - turn(b));
}

/** Up to five round times, none so late that its label would stick out on a phone. */
function ticks(totalTime) {
  const power = 10 ** Math.floor(Math.log10(totalTime / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => totalTime / size <= 5);
  return Array.from({ length: Math.ceil((totalTime * 0.85) / step) }, (_, index) => index * step);
}

/** One row for each request. Across, everything is in percent, so it fits any width without being drawn again. */
export function timeline(visits, totalTime) {
  const rows = inRows(visits);
  const rowHeight = Math.min(Math.max(PLOT_HEIGHT / rows.length, ROW_HEIGHT.least), ROW_HEIGHT.most);
  const bottom = rows.length * rowHeight + 2 * MARGIN;
  const across = (time) => `${(time / Math.max(totalTime, 1)) * 98}%`;
  const middle = (row) => MARGIN + (row + 0.5) * rowHeight;

  const bar = (kind, { start, end }, row, thickness) =>
    svg('rect', {
      class: kind,
      x: across(start),
      width: across(end - start),
      y: middle(row) - (rowHeight * thickness) / 2,
      height: rowHeight * thickness,
    });

  const axis = ticks(Math.max(totalTime, 5)).flatMap((time) => [
    svg('line', { x1: across(time), x2: across(time), y1: 0, y2: bottom + AXIS_HEIGHT }),
    svg('text', { x: across(time), dx: 4, y: bottom + 17 }, time === 0 ? '0' : duration(time)),
  ]);
  const overlaps = rows.flatMap((visit, row) => visit.overlaps.map((span) => bar('overlap', span, row, 0.8)));
  const requests = rows.map((visit, row) => {
    const { replica, work, outcome, end } = visit;
    const title = svg('title', {}, `${describeCall(visit)}\nReplica ${replica ?? '?'}: ${describeAnswer(visit)}`);
    const group = svg('g', { class: `request replica-${replica}` }, title, bar('waiting', visit, row, 0.4));
    if (work) group.append(bar('working', work, row, 0.8));
    if (outcome !== 'served') {
      group.append(svg('circle', { cx: across(end), cy: middle(row), r: Math.min(Math.max(rowHeight / 2.5, 1.5), 5) }));
    }
    return group;
  });

  const label = `Timeline of ${rows.length} requests. The table below has the same data.`;
  const attributes = { role: 'img', 'aria-label': label, width: '100%', height: bottom + AXIS_HEIGHT };
  return svg('svg', attributes, ...axis, ...overlaps, ...requests);
}
