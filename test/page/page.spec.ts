import { expect, test } from '@jest/globals';
import type { Locator, Page } from 'playwright-core';
import { bootApp } from '../support/apps.js';
import { sharedSample } from '../sample/support/running-sample.js';
import { hold, untilWaiting } from '../support/waiting.js';
import { useBrowser } from './browser.js';

const open = useBrowser();

const card = (page: Page, strategy: string) => page.getByRole('region', { name: strategy, exact: true });
const status = (page: Page, text: RegExp) => page.getByRole('status').filter({ hasText: text }).innerText();
const runButton = (page: Page) => page.getByRole('button', { name: 'Run the race' });
const boxOf = async (locator: Locator) => (await locator.boundingBox())!;

async function run(page: Page, title: string, requests: number) {
  await page.getByRole('radio', { name: title }).check();
  await page.getByLabel('Requests', { exact: true }).fill(String(requests));
  await runButton(page).click();
  return status(page, /^Done|did not run/);
}

test('unsafe and locked run side by side, each with its verdict, timeline and code', async () => {
  const page = await open();

  expect(await run(page, 'Flash sale', 24)).toBe('Done: unsafe broke the rule, locked kept the rule.');

  const [unsafe, locked] = [card(page, 'unsafe'), card(page, 'locked')];
  const [left, right] = [await boxOf(unsafe), await boxOf(locked)];
  expect(right.y).toBe(left.y);
  expect(right.x).toBeGreaterThan(left.x + left.width);

  expect(await unsafe.locator('.verdict').innerText()).toMatch(/Rule broken\s+oversold by \d+/);
  expect(await unsafe.locator('svg .overlap').count()).toBeGreaterThan(1);
  expect(await unsafe.locator('code').innerText()).not.toContain('@Locked');

  expect(await locked.locator('.verdict').innerText()).toMatch(/Rule kept\s+sold out exactly: 20 ordered/);
  expect(await locked.locator('.decisive').innerText()).toContain("@Locked('stock:<productId>')");
  const count = (selector: string) => locked.locator(`svg ${selector}`).count();
  expect(await Promise.all(['.waiting', '.working', 'circle', '.overlap'].map(count))).toEqual([24, 20, 4, 0]);

  const bars = await locked.locator('svg .working').evaluateAll((rects) =>
    rects.map((rect) => {
      const { left, right } = rect.getBoundingClientRect();
      return { left, right, colour: getComputedStyle(rect).fill };
    }),
  );
  expect(new Set(bars.map(({ colour }) => colour)).size).toBe(2);
  bars.slice(1).forEach(({ left }, index) => expect(left).toBeGreaterThan(bars[index].right - 0.5));
});

test('every strategy of every case shows its code, and one alone has it beside the timeline', async () => {
  const page = await open();
  await status(page, /Ready/);
  const cases = await page.getByRole('radio').all();
  expect(cases).toHaveLength(7);

  for (const choice of cases) {
    await choice.check();
    await page.getByLabel('Compare with').selectOption('nothing');
    const strategies = page.locator('[name=strategy]');
    for (const strategy of await strategies.locator('option').allInnerTexts()) {
      await strategies.selectOption(strategy);
      expect(await card(page, strategy).locator('code').innerText()).toMatch(/async \w+.*\}\s*$/s);
    }
  }

  const [timeline, code] = [await boxOf(page.locator('.timeline')), await boxOf(page.locator('code'))];
  expect(code.x).toBeGreaterThan(timeline.x + timeline.width);
});

test('it works by keyboard alone', async () => {
  const page = await open();
  await status(page, /Ready/);
  const press = async (...keys: string[]) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const focused = page.locator(':focus');

  await press('Tab', 'Tab', 'ArrowRight', 'ArrowRight', 'ArrowRight', 'ArrowRight');
  expect(await focused.inputValue()).toBe('bounded-counter');
  expect(await page.locator('label:has(:focus)').evaluate((label) => getComputedStyle(label).outlineStyle)).toBe(
    'solid',
  );
  await press('Tab', 'ArrowDown', 'ArrowDown', 'Tab', 'ArrowDown', 'Tab', '5', 'Tab', 'Tab', 'Enter');

  expect(await status(page, /^Done/)).toBe('Done: locked kept the rule, lua kept the rule.');
  expect(await focused.innerText()).toBe('Run the race');
  await press('Tab', 'Enter', 'Tab');
  expect(await focused.getByRole('row').count()).toBe(1 + 5);
});

test.each([320, 390])('at a width of %d the cards stack, and nothing scrolls sideways', async (width) => {
  const page = await open('/', { viewport: { width, height: 700 }, hasTouch: true });
  await page.getByLabel('Name in the ids').fill('W'.repeat(40));

  await run(page, 'Red packet', 20);
  for (const summary of await page.getByText('Every request').all()) await summary.tap();

  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
  const [first, second] = [await boxOf(card(page, 'unsafe')), await boxOf(card(page, 'locked'))];
  expect(second.y).toBeGreaterThan(first.y + first.height);
});

test.each(['Login', 'Bounded counter'])("%s shows users' text as text", async (title) => {
  const name = '<img src=x onerror=alert(1)>&amp;%红';
  const page = await open();
  await page.getByLabel('Name in the ids').fill(name);

  expect(await run(page, title, 2)).toMatch(/^Done/);

  expect(await page.locator('tbody tr').first().textContent()).toContain(name);
  expect(await page.locator('svg title').first().textContent()).toContain(name);
  expect(await page.locator('main img').count()).toBe(0);
});

test('a crowd past the limit is not sent, and a race that the server refuses says why', async () => {
  const page = await open();
  await status(page, /Ready/);
  const requests = page.getByLabel('Requests', { exact: true });

  await requests.fill('501');
  await runButton(page).click();
  expect(await requests.evaluate((input: HTMLInputElement) => input.validationMessage)).toContain('500');
  expect(await status(page, /./)).toBe('Ready.');

  await page.getByLabel('Name in the ids').fill('bell\u0007');
  expect(await run(page, 'Bounded counter', 2)).toMatch(/^The race did not run\. name: /);
  expect(await runButton(page).getAttribute('aria-disabled')).toBe('false');
});

test('a race that is left for another case is not shown under that one', async () => {
  const page = await open();
  const { locks } = await bootApp({ connection: sharedSample().redisUrl });
  const otherRace = await hold(locks, 'sample-race');
  await status(page, /Ready/);
  await runButton(page).click();
  await untilWaiting(locks, 'sample-race', 1);

  await page.getByRole('radio', { name: 'Bounded counter' }).check();
  await otherRace.release();

  expect(await run(page, 'Bounded counter', 4)).toMatch(/^Done/);
  expect(await page.locator('.verdict span').allInnerTexts()).toEqual([
    expect.stringMatching(/^count/),
    'count 9 of 10',
  ]);
  expect(await page.locator('svg .request').count()).toBe(2 * 4);
});

test('the link leads to OpenAPI, which also loads nothing from outside', async () => {
  const page = await open();

  await page.getByRole('link', { name: 'OpenAPI' }).click();

  await page.getByText('Find the user, or create one').waitFor();
  await page.waitForLoadState('networkidle');
  expect(await page.locator('.opblock').count()).toBe(13);
});
