/** A line that reporter.js writes. */
export interface TestEvent {
  readonly status: 'started' | 'passed' | 'failed' | 'pending' | 'todo';
  readonly name: string;
  readonly seconds: number;
  readonly message?: string;
}

export const eventIn = (line: string): TestEvent | undefined =>
  line.startsWith('{"status":') ? (JSON.parse(line) as TestEvent) : undefined;
