// The forms in which compilers leave a method's parameters for an older target. The packaging tests run the real compilers.
import { expect, it } from '@jest/globals';
import { Locked, LockError } from 'nestjs-locked';
import { useTestLocks } from 'nestjs-locked/testing';
import { compileFunction } from 'node:vm';

/** The key of a call, or "refused". The helpers do nothing, since the lock is taken before the method runs. */
async function keyOf(source: string, args: unknown[]): Promise<string> {
  using locks = useTestLocks();
  const helper = () => Object.assign(() => {}, { apply() {} });
  const compile = compileFunction(`return ${source}`, ['__awaiter', '__rest', '_async', 'other']);
  class Service {}
  const descriptor = { value: compile(helper, helper, helper, helper) };
  try {
    const { value } = Locked('<id>')(Service.prototype, 'method', descriptor) ?? descriptor;
    await value.apply(new Service(), args);
    return locks.calls[0].keys[0];
  } catch (error) {
    if (error instanceof LockError) return 'refused';
    throw error;
  }
}

it.each<[string, unknown[], string]>([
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
])("takes the author's own code in %s for no parameter or default", async (source, args) => {
  expect(await keyOf(source, args)).toBe('refused');
});
