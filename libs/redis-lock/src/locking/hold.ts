import type { Alarms } from './alarms.js';
import { List } from './list.js';
import type { Tenure } from './tenure.js';
import { BUSY, Wait } from './wait.js';

class NestedWait extends Wait<Hold> {
  ring(): void {
    this.end(BUSY);
  }
}

/**
 * One call's part in a tenure. Holds form a tree, as the calls do, and each lasts until its call and all below it have
 * ended. Under an exclusive tenure a hold has one child at a time, so calls that run side by side exclude each other.
 */
export class Hold {
  /** The call itself, plus its children. */
  private users = 1;
  private hasChild = false;
  private queuedChildren: List<Wait<Hold>> | undefined;

  constructor(
    readonly tenure: Tenure,
    readonly parent?: Hold,
  ) {}

  get isAlive(): boolean {
    return this.users > 0;
  }

  /** Lets a nested call in, now or in its turn. */
  enter(alarms: Alarms, deadline: number, now: number): Wait<Hold> {
    const wait = new NestedWait(alarms);
    if (!this.hasChild) {
      this.hasChild = this.tenure.settings.limit === 1;
      this.users++;
      wait.end(new Hold(this.tenure, this));
    } else if (now >= deadline) {
      wait.end(BUSY);
    } else {
      (this.queuedChildren ??= new List()).push(wait);
      alarms.set(wait, deadline);
    }
    return wait;
  }

  /** Makes the hold last until one more `leave`. */
  retain(): void {
    this.users++;
  }

  /** Gives the promise of the release, if this was the tenure's last user and there is one to wait for. */
  leave(now: number): Promise<void> | undefined {
    if (--this.users > 0) return undefined;
    const { parent } = this;
    if (!parent) return this.tenure.end(now);
    const next = parent.queuedChildren?.first;
    if (next) {
      next.end(new Hold(this.tenure, parent));
      return undefined;
    }
    parent.hasChild = false;
    return parent.leave(now);
  }
}
