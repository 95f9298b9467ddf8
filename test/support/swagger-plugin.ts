// Swagger 11 and 12 apply the plugin's metadata in different ways, so the library and ecosystem suites both run this.
import { expect, test } from '@jest/globals';
import { Controller, Get, HttpCode, Post } from '@nestjs/common';
import { ApiCreatedResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { LockedRequest, RedisLockModule } from 'nestjs-locked';
import { bootHttpApp } from './apps.js';

/** New classes for each test, since loading the metadata changes them. */
function defineApp() {
  class Receipt {}
  class Base {
    @Get('inherited') @LockedRequest('k') inherited() {}
  }
  // prettier-ignore
  @Controller()
  class Orders extends Base {
    @Post('one') @LockedRequest('k') one() {}
    @Get('list') @LockedRequest('k') list() {}
    @Post('coded') @HttpCode(202) @LockedRequest('k') coded() {}
    @Post('keyed') @LockedRequest('k:<headers.x-order>') keyed() {}
    @Post('empty') @LockedRequest('k') empty() {}
    @Post('own') @ApiCreatedResponse({ type: String }) @LockedRequest('k') own() {}
  }

  const handlers = {
    one: { summary: 'Pays.', type: Receipt, responses: [{ status: 402, description: 'Declined.' }] },
    list: { type: [Receipt] },
    coded: { type: Receipt },
    empty: {},
    own: { type: Receipt },
  };
  const file = Promise.resolve({ Receipt, Base, Orders });
  const models = [[file, { Receipt: { id: { required: true, type: () => String } } }]];
  const controllers = [[file, { Orders: handlers, Base: { inherited: { type: Receipt } } }]];
  const load = () => SwaggerModule.loadPluginMetadata(async () => ({ '@nestjs/swagger': { models, controllers } }));
  return { Orders, load };
}

export function testPluginMetadata(): void {
  test.each(['before', 'after'])("keeps the schemas of loadPluginMetadata, called %s the app's boot", async (when) => {
    const { Orders, load } = defineApp();
    if (when === 'before') await load();
    const { app } = await bootHttpApp(RedisLockModule.forTesting(), { controllers: [Orders] });
    if (when === 'after') await load();
    const { paths, components } = SwaggerModule.createDocument(app, new DocumentBuilder().build());

    const receipt = { $ref: '#/components/schemas/Receipt' };
    const json = (schema: object) => ({ description: '', content: { 'application/json': { schema } } });
    const lock = { 409: expect.anything(), 503: expect.anything() };
    expect(paths['/one'].post).toMatchObject({ summary: 'Pays.' });
    expect(paths['/one'].post!.responses).toEqual({ 201: json(receipt), 402: { description: 'Declined.' }, ...lock });
    expect(paths['/list'].get!.responses).toEqual({ 200: json({ type: 'array', items: receipt }), ...lock });
    expect(paths['/coded'].post!.responses).toEqual({ 202: json(receipt), ...lock });
    expect(paths['/empty'].post!.responses).toEqual({ 201: { description: '' }, ...lock });
    expect(paths['/own'].post!.responses).toEqual({ 201: json({ type: 'string' }), ...lock });
    expect(paths['/inherited'].get!.responses).toEqual({ 200: json(receipt), ...lock });
    const header = { name: 'x-order', in: 'header', required: true, schema: { type: 'string' } };
    expect(paths['/keyed'].post!.parameters).toEqual([header]);
    expect(components!.schemas).toMatchObject({ Receipt: { required: ['id'] } });
  });
}
