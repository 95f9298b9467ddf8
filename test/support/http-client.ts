// A client that shows a response as it was on the wire. `fetch` would unzip the body, and follow a redirect.
import { type IncomingHttpHeaders, type OutgoingHttpHeaders, request } from 'node:http';
import { expect } from '@jest/globals';

export interface Answer {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
  readonly json: any;
  readonly isReplay: boolean;
}

export interface Sending {
  readonly method?: string;
  /** A header whose value is `undefined` is left out. */
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: string;
  /** Hangs up. */
  readonly signal?: AbortSignal;
  readonly onData?: () => void;
}

const DEFAULT_HEADERS = { 'content-type': 'application/json', 'idempotency-key': 'key-1', 'x-user': 'ann' };

/** Posts JSON as the user `ann`, with the idempotency key `key-1`. Rejects if the response breaks off. */
export function send(url: string, { method = 'POST', body, signal, onData, ...rest }: Sending = {}): Promise<Answer> {
  const given = Object.entries({ ...DEFAULT_HEADERS, ...rest.headers }).filter(([, value]) => value !== undefined);
  return new Promise((resolve, reject) => {
    const sending = request(
      url,
      { method, headers: Object.fromEntries(given), signal, agent: false, maxHeaderSize: 2 ** 20 },
      (response) => {
        const chunks: Buffer[] = [];
        response.on('error', reject).on('data', (chunk) => (chunks.push(chunk), onData?.()));
        response.on('end', () =>
          resolve({
            status: response.statusCode!,
            headers: response.headers,
            body: Buffer.concat(chunks),
            get json() {
              return JSON.parse(this.body.toString());
            },
            isReplay: response.headers['idempotent-replayed'] === 'true',
          }),
        );
      },
    );
    sending.on('error', reject).end(body ?? (method === 'POST' ? '{"amount":5}' : undefined));
  });
}

/** Compares the status, the bytes and every header but `ignored`, the time and the framing of the body. */
export function expectReplayOf(first: Answer, repeat: Answer, ...ignored: string[]): void {
  const skipped = ['date', 'idempotent-replayed', ...ignored];
  if (first.headers['transfer-encoding']) skipped.push('transfer-encoding', 'content-length');
  const comparable = ({ status, headers, body }: Answer) => ({
    status,
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => !skipped.includes(name))),
    body: body.toString('latin1'),
  });
  expect(comparable(repeat)).toEqual(comparable(first));
  expect([first.isReplay, repeat.isReplay]).toEqual([false, true]);
}

export function expectGone({ status, json }: Answer): void {
  expect([status, json.code]).toEqual([410, 'LOCK_RESPONSE_GONE']);
}
