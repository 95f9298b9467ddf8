export interface Column {
  title: string;
  align: 'left' | 'right';
}

/** Plain columns under a rule. Without borders a row stays short, and pastes well. */
export function formatTable(columns: Column[], rows: (string | number)[][]): string {
  const titles = columns.map(({ title }) => title);
  const cells = rows.map((row) => row.map(String));
  const widths = titles.map((title, index) => Math.max(title.length, ...cells.map((row) => row[index].length)));
  const pad = (cell: string, index: number): string =>
    columns[index].align === 'left' ? cell.padEnd(widths[index]) : cell.padStart(widths[index]);
  const rule = widths.map((width) => '-'.repeat(width));
  return [titles, rule, ...cells].map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}
