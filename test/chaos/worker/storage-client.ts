import type { StorageRequest, ToWorker } from './messages.js';

/** A worker's line to the fenced storage, which lives in the parent process and suffers no faults. */
export class StorageClient {
  private readonly pending: Map<number, (value: number | undefined) => void> = new Map();
  private lastId = 0;

  constructor() {
    process.on('message', (message: ToWorker) => {
      if (message.verb !== 'reply') return;
      this.pending.get(message.id)!(message.value);
      this.pending.delete(message.id);
    });
  }

  /** Reads a counter, and gives the function that writes it back with one more. */
  async beginIncrement(call: string, key: string, fence: number): Promise<() => Promise<void>> {
    const value = await this.send({ verb: 'read', id: ++this.lastId, call, key, fence });
    return async () => {
      if (value !== undefined)
        await this.send({ verb: 'write', id: ++this.lastId, call, key, fence, value: value + 1 });
    };
  }

  private send(request: StorageRequest): Promise<number | undefined> {
    process.send!(request);
    return new Promise((resolve) => this.pending.set(request.id, resolve));
  }
}
