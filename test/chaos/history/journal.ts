// A history on disk: a folder with one file of JSON lines for each process.
import { closeSync, createReadStream, openSync, readdirSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { type Event, now, type Timed } from './events.js';
import { History } from './history.js';

export class Journal {
  private readonly file: number;

  constructor(folder: string, name: string) {
    this.file = openSync(join(folder, `${name}.jsonl`), 'a');
  }

  /** Unbuffered, so that a process which is killed has told all that it did. */
  record(event: Event, at: number = now()): void {
    writeSync(this.file, `${JSON.stringify({ at, ...event })}\n`);
  }

  close(): void {
    closeSync(this.file);
  }
}

export async function readHistory(folder: string): Promise<History> {
  const history = new History();
  for (const name of readdirSync(folder).filter((file) => file.endsWith('.jsonl'))) {
    for await (const line of createInterface(createReadStream(join(folder, name)))) {
      // A kill can cut the last line short.
      if (line.endsWith('}')) history.add(JSON.parse(line) as Timed);
    }
  }
  return history;
}
