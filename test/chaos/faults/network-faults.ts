// Faults between one worker and the servers. The other workers' networks stay as they are.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Direction, Link, Relay } from '../../support/relay.js';
import type { Random } from '../random.js';
import type { Fault } from './schedule.js';

const DIRECTIONS: Direction[] = ['requests', 'replies', 'both'];

/** Mostly shorter than a lease; sometimes longer than a lease and than the library's patience with silence. */
const aWhile = (random: Random): Promise<void> =>
  sleep(random.percent(25) ? random.between(400, 2000) : random.between(20, 400));

export function networkFaults(relays: Relay[]): Fault[] {
  /** Hits the way to every server, or to one that is in use, and heals it afterwards. */
  const fault = (
    name: string,
    copies: number,
    inject: (hit: { relays: Relay[]; links: Link[] }, random: Random) => Promise<boolean | void> | boolean | void,
  ): Fault => ({
    name,
    copies,
    async inject(random) {
      const inUse = relays.filter(({ links }) => links.size > 0);
      if (inUse.length === 0) return false;
      const hit = random.percent(60) ? relays : [random.pick(inUse)];
      const counts = await inject({ relays: hit, links: hit.flatMap(({ links }) => [...links]) }, random);
      for (const relay of hit) relay.heal();
      return counts;
    },
  });

  /** Lets the server act, and loses what it says. Healing then cuts the connection, as TCP never resumes after a gap. */
  const loseNext = (links: Link[]): Promise<boolean> => {
    for (const link of links) link.drop('replies');
    return Promise.race([...links.map((link) => link.nextReply().then(() => true)), sleep(300, false)]);
  };

  return [
    fault('lose a reply', 4, ({ links }) => loseNext(links.filter(({ subscriber }) => !subscriber))),
    fault('lose a message to a waiter', 2, ({ links }) => loseNext(links.filter(({ subscriber }) => subscriber))),
    fault('cut connections', 2, ({ links }) => links.forEach((link) => link.cut())),
    fault('refuse connections', 1, ({ relays: hit }, random) => {
      for (const relay of hit) relay.refuse();
      return aWhile(random);
    }),
    fault('delay a link', 3, ({ relays: hit }, random) => {
      const [delay, direction] = [random.between(5, 350), random.pick(DIRECTIONS)];
      for (const relay of hit) relay.delay(delay, direction);
      return aWhile(random);
    }),
    fault('stall a link', 1, ({ relays: hit }, random) => {
      const direction = random.pick(DIRECTIONS);
      for (const relay of hit) relay.hold(direction);
      return aWhile(random);
    }),
    fault('drop all traffic', 1, ({ relays: hit }, random) => {
      const direction = random.pick(DIRECTIONS);
      for (const relay of hit) relay.drop(direction);
      return aWhile(random);
    }),
    // The client gives the silent connections up and opens new ones, which work. Then the old requests arrive.
    fault('deliver requests out of order', 1, ({ links }, random) => {
      for (const link of links) link.hold('requests');
      return sleep(random.between(1400, 2000));
    }),
  ];
}
