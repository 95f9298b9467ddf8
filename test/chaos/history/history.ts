import type { Asked, CallEvent, Event, Timed } from './events.js';

export interface Span {
  from: number;
  to: number;
}

/** All that is known of one call. `at` is when it asked. */
export interface Call extends Timed<Asked> {
  enteredAt?: number;
  fences?: number[];
  /** From the first to the last time that was read between two successful `assertHeld()` calls. */
  held?: Span;
  loss?: { reason: string; aborted: boolean };
  leftAt?: number;
  endedAt?: number;
  outcome?: string;
}

/** A call's hold on one of its keys. */
export interface Hold extends Span {
  call: Call;
  key: string;
  fence: number;
}

type RunEvent = Exclude<Event, Asked | CallEvent>;

/** The events of a run, with those of each call put together. */
export class History {
  readonly calls: Map<string, Call> = new Map();
  /** The time of the last event. */
  end = 0;
  private readonly runEvents: Timed<RunEvent>[] = [];

  /** Each process's events must come in their order. */
  add(event: Timed): void {
    this.end = Math.max(this.end, event.at);
    switch (event.type) {
      case 'asked':
        return void this.calls.set(event.call, { ...event });
      case 'entered':
        return this.update(event.call, { enteredAt: event.at, fences: event.fences });
      case 'held':
        return this.update(event.call, {
          held: { from: this.calls.get(event.call)?.held?.from ?? event.at, to: event.at },
        });
      case 'lost':
        return this.update(event.call, { loss: { reason: event.reason, aborted: event.aborted } });
      case 'left':
        return this.update(event.call, { leftAt: event.at });
      case 'ended':
        return this.update(event.call, { endedAt: event.at, outcome: event.outcome });
      default:
        this.runEvents.push(event);
    }
  }

  all<T extends RunEvent['type']>(type: T): Timed<Extract<RunEvent, { type: T }>>[] {
    return this.runEvents.filter((event): event is Timed<Extract<RunEvent, { type: T }>> => event.type === type);
  }

  /** The holds on each key, in the order in which they began. Calls that re-enter one call form a group of their own. */
  holdGroups(): Hold[][] {
    const groups = new Map<string, Hold[]>();
    for (const call of this.calls.values()) {
      if (!call.held) continue;
      for (const [index, key] of call.keys.entries()) {
        const name = JSON.stringify([key, call.outer]);
        if (!groups.has(name)) groups.set(name, []);
        groups.get(name)!.push({ ...call.held, call, key, fence: call.fences![index] });
      }
    }
    return [...groups.values()].map((holds) => holds.sort((a, b) => a.from - b.from));
  }

  private update(id: string, facts: Partial<Call>): void {
    const call = this.calls.get(id);
    if (!call) throw new Error(`The history has an event of call ${id} before that call asked.`);
    Object.assign(call, facts);
  }
}

/** How much of `span` lies outside all of `gaps`, which may overlap each other. */
export function timeOutside(span: Span, gaps: { from: number; at: number }[]): number {
  let outside = 0;
  let reached = span.from;
  for (const gap of gaps.filter(({ from, at }) => from < span.to && at > span.from).sort((a, b) => a.from - b.from)) {
    outside += Math.max(0, gap.from - reached);
    reached = Math.max(reached, gap.at);
  }
  return outside + Math.max(0, span.to - reached);
}
