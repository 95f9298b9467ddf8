import { Agent, type IncomingHttpHeaders, type IncomingMessage, request } from 'node:http';
import { json } from 'node:stream/consumers';

export interface Call {
  method: 'GET' | 'POST' | 'PUT';
  path: string;
  body?: object;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  body: Record<string, unknown>;
}

/** HTTP over connections of its own. New connections are what gets spread over the replicas, so each crowd has one. */
export class Client {
  private readonly agent = new Agent({ keepAlive: true });

  constructor(
    private readonly url: string,
    private readonly signal?: AbortSignal,
  ) {}

  async send({ method, path, body }: Call): Promise<Reply> {
    const options = { method, agent: this.agent, signal: this.signal, headers: { 'content-type': 'application/json' } };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(this.url + path, options, resolve)
        .on('error', reject)
        .end(body && JSON.stringify(body));
    });
    return { status: response.statusCode!, headers: response.headers, body: (await json(response)) as Reply['body'] };
  }

  /** The body of a call that has to succeed. */
  async expect<T>(method: Call['method'], path: string, body?: object): Promise<T> {
    const reply = await this.send({ method, path, body });
    if (reply.status >= 300) throw new Error(`${method} ${path} gave ${reply.status}: ${JSON.stringify(reply.body)}`);
    return reply.body as T;
  }

  close(): void {
    this.agent.destroy();
  }
}
