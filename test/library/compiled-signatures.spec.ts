// The forms in which compilers leave a method's parameters for an older target. The packaging tests run the real compilers.
import { expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { Locked, LockError } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { compileFunction } from 'node:vm';

Logger.overrideLogger(false);

const REST_HELPERS = ['__rest', '__objRest', '_object_without_properties', '_objectWithoutProperties'];
const HELPERS = ['__awaiter', '_async', 'other', ...REST_HELPERS];

/** The key of a call, or "refused". The helpers do nothing, since the lock is taken before the method runs. */
async function keyOf(source: string, args: unknown[]): Promise<string> {
  using locks = useTestLocks();
  const helper = () => Object.assign(() => {}, { apply() {} });
  const compile = compileFunction(`return ${source}`, HELPERS);
  class Service {}
  const descriptor = { value: compile(...HELPERS.map(() => helper)) };
  try {
    const { value } = Locked('<id>')(Service.prototype, 'method', descriptor) ?? descriptor;
    await value.apply(new Service(), args);
    return locks.calls[0].keys[0];
  } catch (error) {
    if (error instanceof LockError) return 'refused';
    throw error;
  }
}

type Case = [source: string, args: unknown[], key: string];

it.each<Case>([
  ["function (id) { if (id === void 0) { id = 'eu'; } }", [], 'eu'],
  ["function (id) { if (id === void 0) { id = 'eu'; } }", ['us'], 'us'],
  ["function (id) { if (id === void 0) { other.count++; id = 'eu'; } }", [], 'eu'],
  ['function (_a) { var id = _a.id; }', [{ id: 7 }], '7'],
  ['function (_a) { var _b = _a.order, id = _b.id; }', [{ order: { id: 7 } }], '7'],
  ["function (_a) { var _b = _a.id, id = _b === void 0 ? 'eu' : _b; }", [{}], 'eu'],
  ['function (_a) { var { id } = _a, rest = __rest(_a, ["id"]); }', [{ id: 7 }], '7'],
  ['function (_a) { var rest = __rest(_a, []), { id } = __rest(_a, []); }', [{ id: 7 }], '7'],
  ['function (_0, _1) { let [first, id] = [_0, _1]; }', [1, 7], '7'],
  ['function (id_1) { return __awaiter(this, arguments, void 0, function* (id = 7) {}); }', [], '7'],
  ['function (_0) { return _async(function* ({ id }) {}).apply(this, arguments); }', [{ id: 7 }], '7'],
  ['function (_a) { return __awaiter(this, void 0, void 0, function* () { var id = _a.id; }); }', [{ id: 7 }], '7'],
  ['function (id) { return _async(function* () {})(); }', [7], '7'],
  ['function (id = `eu`) {}', [], 'eu'],
  ['function (id = -7n) {}', [], '-7'],
  ["function ({ 'order-id': id } = { 'order-id': 7 }) {}", [], '7'],
  ['function ([id] = [7]) {}', [], '7'],
  ['function (id = (other.count++, 7)) {}', [], '7'],
  ['function (first, ...[id]) {}', [1, 7], '7'],
  ['function ({ first, ...more }, id) {}', [{}, 7], '7'],
  ['function ({ [other]: first, id }) {}', [{ id: 7 }], '7'],
  ["function ({ ['id']: id }) {}", [{ id: 7 }], '7'],
  ['function ({ id = 7 } = undefined) {}', [{}], '7'],
  ['function (id = (other.a++, other.b++, 7)) {}', [], '7'],
  ['({ make() { return (id) => super.other; } }).make()', [7], '7'],
  ['async (id) => id', [7], '7'],
  ['({ async method(id) { super.other?.(); } }).method', [7], '7'],
  ['function (id) { return; }', [7], '7'],
  ['function (id) { return other(); }', [7], '7'],
  ['function (_a) { other.count++; var unset, id = _a.id; }', [{ id: 7 }], '7'],
  ['function (_a) { var none = [], id = (other.count++, _a).id; }', [{ id: 7 }], '7'],
  ['function (_a, id) { var first = other(); { var id; } }', [1, 7], '7'],
  ['function (id) { var id = other(); }', [7], '7'],
  ['function (_a, b) { if (b === void 0) { b = 1; } var id = _a.id; }', [{ id: 7 }], '7'],
  ['function (_0, id_12) { return __awaiter(this, arguments, void 0, function* (first, id) {}); }', [1, 7], '7'],
  ['function (id) { return __awaiter(this, arguments, void 0, function* (first, id) {}); }', [1, 7], '1'],
  [
    'function (id) { return __awaiter(this, arguments, void 0, function* () { if (id === void 0) { id = 7; } }); }',
    [],
    '7',
  ],
  ['function (_a) { return _async(function* () { var id = _a.id; })(); }', [{ id: 7 }], '7'],
  ...REST_HELPERS.map((name): Case => [`function (_a) { var { id } = ${name}(_a, []); }`, [{ id: 7 }], '7']),
  ...['_', '_0', '_12', '_z', '_A', '_$', '_zc', '_ref', '_ref2', '_rest1', '_param'].map((name): Case => [
    `function (${name}) { var id = ${name}.id; }`,
    [{ id: 7 }],
    '7',
  ]),
])('reads the parameter in %s from %j as %s', async (source, args, key) => {
  expect(await keyOf(source, args)).toBe(key);
});

it.each<[string, unknown[]]>([
  ["function (id) { if (id === undefined) { id = 'eu'; } }", []],
  ["function (id) { if (id !== void 0) { id = 'eu'; } }", []],
  ["function (id) { if (id === void 0) { id += 'eu'; } }", []],
  ["function (id) { if (id === void 0) { id = 'eu'; other(); } }", []],
  ["function (id, region) { if (id === void 0) { region = 'eu'; } }", []],
  ['function (order) { var id = order.id; }', [{ id: 7 }]],
  ['function (_a, name) { var id = _a[name]; }', [{ name: 7 }, 'id']],
  ['function (_a) { other(); var id = _a.id; }', [{ id: 7 }]],
  ['function (_a) { var { id } = other(_a); }', [{ id: 7 }]],
  ["function (_a, _b) { var id = _a === void 0 ? 'eu' : _b; }", [1, 7]],
  ['function (order) { return __awaiter(this, arguments, void 0, function* (id) {}); }', [7]],
  ['function (_0) { return __awaiter(this, [], void 0, function* (id) {}); }', [7]],
  ['function (_0) { return other(this, arguments, function (id) {}); }', [7]],
  ['function (id = `${other}`) {}', []],
  ['function (id = +7) {}', []],
  ["function (id = -'7') {}", []],
  ['function ({ id } = { id: 7, other }) {}', []],
  ['function ({ [other]: id }) {}', [{ other: 7 }]],
  ['function ({ [other]: id }) {}', [{ undefined: 7 }]],
  ['function ({ id = 7 } = other) {}', []],
  ['function ({ id = 7 } = !0) {}', []],
  ['function ({ id } = { id: 7, [other]: 1 }) {}', []],
  ['function ([id] = [7, other]) {}', []],
  ['function ([id] = [7, , 1]) {}', []],
  ['function ([first, ...[id]]) {}', []],
  ['function ([first, ...[id]]) {}', [7]],
  ["function (id) { if (id === null) { id = 'eu'; } }", []],
  ["function (id) { if (id === -1) { id = 'eu'; } }", []],
  ["function (id) { if (other) { id = 'eu'; } }", []],
  ['function (id) { if (id === void 0) {} }', []],
  ["function (id) { if (id === void 0) { return id = 'eu'; } }", []],
  ['function (id) { if (id === void 0) { other(); } }', []],
  ['function (_a) { if (other === void 0) { other = 1; } var id = _a.id; }', [{ id: 7 }]],
  ['function (_a) { if (_a) { other.a = 1; } var id = _a.id; }', [{ id: 7 }]],
  ['function (_a, order) { var [id] = [_a, order]; }', [7, 1]],
  ['function (_a) { var [id = 7] = []; }', []],
  ["function (_a) { var id = other ? 'eu' : _a; }", [7]],
  ["function (_a) { var id = other ? 'eu' : _a.id; }", [{ id: 7 }]],
  ["function (id_1) { var id = id_1 === void 0 ? 'eu' : id_1; }", [7]],
  ['function (_a) { var { id } = __rest(); }', [{ id: 7 }]],
  ['function (_a) { var id = _a + 1; }', [7]],
  ['function (_0, order) { return __awaiter(this, arguments, void 0, function* (id) {}); }', [7]],
  ['function (id_1st) { return __awaiter(this, arguments, void 0, function* (id) {}); }', [7]],
  ['function (_0) { return _async(function* (id) {})(); }', [7]],
  ['function (_0) { return _async(function* (id) {}).toString(this, arguments); }', [7]],
  ['function (_0) { __awaiter(this, arguments, void 0, function* (id) {}); }', [7]],
  ['new Proxy(function (id) {}, {})', [7]],
  ...['_id', '_order', 'a_b', '_0x'].map((name): [string, unknown[]] => [
    `function (${name}) { var id = ${name}.id; }`,
    [{ id: 7 }],
  ]),
])("takes the author's own code in %s for no parameter or default", async (source, args) => {
  expect(await keyOf(source, args)).toBe('refused');
});
