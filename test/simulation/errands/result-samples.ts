// Results for `once`, with what a repeat is to get. SECRET stands wherever a class hides a field from clients.
import 'reflect-metadata';
import { Exclude, Expose, Transform } from 'class-transformer';

export const SECRET = 'a secret';

export interface Sample {
  readonly make: () => unknown;
  readonly revive?: (plain: any) => unknown;
  /**
   * What a repeated call must get:
   * - `equal`: a copy that equals the result.
   * - `no-leak`: a copy that may differ, but shows clients no secret that the result hides.
   * - `refused`: a `LockUsageError`.
   */
  readonly repeat: 'equal' | 'no-leak' | 'refused';
}

class User {
  name = 'ann';
  @Exclude() password = SECRET;
}

class Money {
  constructor(readonly cents: number = 5) {}

  toJSON(): object {
    return { cents: this.cents };
  }
}

class Box {
  constructor(readonly content: unknown) {}
}

/** A private flag hides the password. The flag is not stored, so a revived copy would show the password. */
class Guarded {
  @Transform(({ obj, value }) => ((obj as Guarded).isHidden() ? undefined : value))
  readonly password: unknown;
  readonly #isHidden: boolean;

  constructor(password?: unknown) {
    this.password = password;
    this.#isHidden = password !== undefined;
  }

  isHidden(): boolean {
    return this.#isHidden;
  }
}

class Stamped {
  static readings = 0;
  readonly box = new Box(1);

  @Expose() get reading(): number {
    return ++Stamped.readings;
  }
}

class Unsendable {
  @Expose() get field(): never {
    throw new Error('It cannot be serialized.');
  }
}

/** Like the model of an ORM, this class has a cycle and a function behind its `toJSON`. */
class Model {
  readonly links = new Set<unknown>([new Map([['self', this]])]);
  readonly save = (): void => {};

  toJSON(): string {
    return 'model';
  }
}

class Tags extends Set<string> {}

const as = <T extends object>(Class: new (...args: any[]) => T, plain: object): T => Object.assign(new Class(), plain);
const unchanged = (plain: unknown): unknown => plain;

function cycle(): object {
  const list: unknown[] = [];
  list.push({ list });
  return list;
}

const PLAIN_DATA: (() => unknown)[] = [
  () => undefined,
  () => null,
  () => [true, 1.5, -0, NaN, -Infinity, 10n ** 30n, 'text', undefined, null],
  () => ({ at: new Date(7), bytes: Buffer.from([0, 255]), none: null, count: 1, nested: { list: [[]] } }),
  () => new Map<unknown, unknown>([[{ id: 1 }, new Set([1n, 'a'])]]),
];

const UNSTORABLE: (() => unknown)[] = [
  () => ({ callback() {} }),
  () => [Symbol('symbol')],
  cycle,
  () => ({ [Symbol.asyncIterator]() {} }),
  () => ({ getStream() {} }),
  () => Object.defineProperty({}, 'toJSON', { value: () => 1 }),
  () => Object.defineProperty([], 'toJSON', { value: () => 1 }),
  () => [new Error('error')],
  () => new Uint8Array(1),
  () => new User(),
  () => new (class {})(),
  () => 'x'.repeat(2 ** 20 + 1),
  () => '\u20ac'.repeat(2 ** 19),
  () => Object.defineProperty({}, 'field', { enumerable: true, get: () => JSON.parse('not JSON') }),
];

const collections = (item: () => unknown): object => ({
  list: [item()],
  set: new Set([item()]),
  map: new Map([[{ id: 1 }, item()]]),
  byId: { 1047: item() },
  others: [Buffer.from('b'), new Date(0), 1n, null],
});

const WITH_CLASSES: Sample[] = [
  { make: () => ({ plain: 1 }), revive: unchanged, repeat: 'equal' },
  { make: () => new User(), revive: (plain) => as(User, plain), repeat: 'equal' },
  { make: () => new Money(), revive: ({ cents }) => new Money(cents), repeat: 'equal' },
  { make: () => new Tags(['a']), revive: (plain) => new Tags(plain), repeat: 'equal' },
  { make: () => new Box(new User()), revive: ({ content }) => new Box(as(User, content)), repeat: 'equal' },
  { make: () => collections(() => new User()), revive: () => collections(() => new User()), repeat: 'equal' },
  { make: () => collections(() => new Money()), revive: () => collections(() => new Money()), repeat: 'equal' },

  { make: () => new User(), revive: (plain) => as(User, { ...plain, isReplay: true }), repeat: 'no-leak' },
  { make: () => new Box(collections(() => 1)), revive: (plain) => as(Box, { ...plain, n: 1 }), repeat: 'no-leak' },
  { make: () => new Box(new User()), revive: () => new Box(undefined), repeat: 'no-leak' },
  { make: () => Array.from('abcdef', (name) => ({ [name]: new Box(1) })), revive: unchanged, repeat: 'no-leak' },
  { make: () => new Box(new Box(1)), revive: async (plain) => plain, repeat: 'no-leak' },
  { make: () => new Stamped(), revive: (plain) => as(Stamped, plain), repeat: 'no-leak' },
  { make: () => new Box(new Model()), revive: (plain) => as(Box, plain), repeat: 'no-leak' },
  { make: () => new Box(new Map([[1, 2]])), revive: () => new Box([2]), repeat: 'no-leak' },
  { make: () => new Unsendable(), revive: () => new Unsendable(), repeat: 'no-leak' },

  { make: () => new User(), revive: () => JSON.parse('not JSON'), repeat: 'refused' },
  { make: () => new User(), revive: async (plain) => as(User, plain), repeat: 'refused' },
  { make: () => new User(), revive: () => undefined, repeat: 'refused' },
  { make: () => new Box(new User()), revive: (plain) => as(Box, plain), repeat: 'refused' },
  { make: () => collections(() => new User()), revive: unchanged, repeat: 'refused' },
  { make: () => new Stamped(), revive: unchanged, repeat: 'refused' },
  { make: () => new Unsendable(), revive: unchanged, repeat: 'refused' },
  { make: () => new Guarded([SECRET]), revive: (plain) => as(Guarded, plain), repeat: 'refused' },
];

export const SAMPLES: readonly Sample[] = [
  ...PLAIN_DATA.map((make): Sample => ({ make, repeat: 'equal' })),
  ...UNSTORABLE.map((make): Sample => ({ make, repeat: 'refused' })),
  ...WITH_CLASSES,
];
