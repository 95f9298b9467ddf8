import { expect, it } from '@jest/globals';
import { Controller, Headers, Post, Query } from '@nestjs/common';
import { ApiHeader, ApiQuery, ApiServiceUnavailableResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Idempotent, LockedRequest, RedisLockModule } from 'nestjs-locked';
import { bootHttpApp } from '../support/apps.js';
import { testPluginMetadata } from '../support/swagger-plugin.js';

testPluginMetadata();

async function operationsOf(controller) {
  const { app } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [controller] });
  const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
  return Object.values(paths).map(({ post }): any => post);
}

it('tells a client what each status of a lock means, and what the key of an idempotent route is', async () => {
  // prettier-ignore
  @Controller()
  class Orders {
    @Post('once') @LockedRequest('k', { once: true }) once() {}
    @Post('pay') @Idempotent() pay() {}
  }
  const [once, pay] = await operationsOf(Orders);
  const described = (texts: Record<number, string>) =>
    Object.fromEntries(Object.entries(texts).map(([status, description]) => [status, { description }]));
  const common = {
    201: '',
    422: 'The key was used for another request (LOCK_MISMATCH).',
    503: 'Locks are unavailable (LOCK_UNAVAILABLE).',
  };
  expect(once.responses).toEqual(described({ ...common, 409: 'The lock is busy (LOCK_BUSY). Try again later.' }));
  expect(pay.responses).toEqual(
    described({
      ...common,
      400: 'The Idempotency-Key header is missing or malformed (LOCK_KEY).',
      409: 'A request with this key is still running (LOCK_BUSY). Try again later.',
      410: 'The request has run, but has no response to replay (LOCK_RESPONSE_GONE).',
    }),
  );
  expect(pay.parameters).toEqual([
    {
      name: 'Idempotency-Key',
      in: 'header',
      required: true,
      description: 'A repeat of the request with the same key gets the first response, and has no further effect.',
      schema: { type: 'string', minLength: 1, maxLength: 255 },
    },
  ]);
});

it("leaves a controller's own descriptions alone, and does not take a query's parameter for a header", async () => {
  // prettier-ignore
  @Controller()
  @ApiServiceUnavailableResponse({ description: 'Closed.' })
  @ApiHeader({ name: 'X-Shop', description: 'Which shop.' })
  class Orders {
    @Post('locked') @LockedRequest('<headers.x-shop>:<headers.till>:<headers.day>') @ApiQuery({ name: 'till' })
    locked(@Query('day') _day: string, @Headers() _all: object) {}
    @Post('pay') @Idempotent({ header: 'X-Pay' }) @ApiHeader({ name: 'x-pay', description: 'Which payment.' })
    pay() {}
  }
  const [locked, pay] = await operationsOf(Orders);
  const listed = ({ parameters }) =>
    parameters.map((each) => [each.in, each.name, each.description].join(' ').trim()).sort();
  expect(locked.responses[503].description).toBe('Closed.');
  expect(listed(locked)).toEqual(['header X-Shop Which shop.', 'header day', 'header till', 'query day', 'query till']);
  expect(listed(pay)).toEqual(['header X-Shop Which shop.', 'header x-pay Which payment.']);
});
