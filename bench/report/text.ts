/** Three significant digits, which is more than the noise allows. */
export const figure = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export const times = (ratio: number): string => `${ratio.toLocaleString('en-US', { maximumSignificantDigits: 2 })}×`;

/** Prints a Markdown table whose columns line up. */
export function printTable(title: string, rows: Record<string, string>[]): void {
  const names = Object.keys(rows[0]);
  const widths = names.map((name) => Math.max(name.length, ...rows.map((row) => row[name].length)));
  const line = (cells: string[]): string => `| ${cells.map((cell, i) => cell.padEnd(widths[i])).join(' | ')} |`;
  const body = rows.map((row) => line(Object.values(row)));
  progress('');
  console.log([`\n${title}\n`, line(names), line(widths.map((width) => '-'.repeat(width))), ...body].join('\n'));
}

/** One line that is overwritten on a terminal, and a line for each step in a log. */
export function progress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
  else if (text) console.error(text);
}
