import { expect, test } from '@jest/globals';
import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import type { ExecutionContext } from '@nestjs/common';
import { Args, GqlExecutionContext, GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import { currentLock, Locked, LockedRequest } from 'nestjs-locked';
import { bootHttpApp, useRedis } from '../support/apps.js';
import { hold } from '../support/waiting.js';

const seatOf = (context: ExecutionContext) => `seat:${GqlExecutionContext.create(context).getArgs().seatId}`;

@Resolver()
class SeatResolver {
  @Mutation(() => String)
  @Locked('seat:<seatId>', { wait: 0 })
  async book(@Args('seatId') seatId: string) {
    return `${seatId} under ${currentLock().key}`;
  }

  @Query(() => String)
  @LockedRequest(seatOf, { wait: 0 })
  async price(@Args('seatId') seatId: string) {
    return `${seatId} under ${currentLock().key}`;
  }
}

const redis = useRedis();

async function boot(options: ApolloDriverConfig = {}) {
  const graphql = GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true, ...options });
  const { url, locks } = await bootHttpApp(
    { connection: redis.url },
    { imports: [graphql], providers: [SeatResolver] },
  );
  const headers = { 'content-type': 'application/json' };
  const ask = async (query: string) =>
    (await fetch(`${url}/graphql`, { method: 'POST', headers, body: JSON.stringify({ query }) })).json();
  return { locks, ask };
}

const BOOK = 'mutation { answer: book(seatId: "4F") }';

test.each([
  ['@Locked', BOOK],
  ['@LockedRequest', 'query { answer: price(seatId: "4F") }'],
])('a resolver with %s runs under its lock, and a busy one reaches the client with its code', async (_, query) => {
  const { locks, ask } = await boot();
  expect(await ask(query)).toEqual({ data: { answer: '4F under seat:4F' } });

  await hold(locks, 'seat:4F');
  const busy = await ask(query);
  // Nest's Apollo driver writes a code of its own over that of any HttpException.
  const extensions = { status: 409, originalError: { code: 'LOCK_BUSY' } };
  expect(busy).toMatchObject({ data: null, errors: [{ message: 'The lock is busy. Try again later.', extensions }] });
  expect(JSON.stringify(busy)).not.toContain('seat:4F');
});

test('without autoTransformHttpErrors, the code is where GraphQL clients look for it', async () => {
  const { locks, ask } = await boot({ autoTransformHttpErrors: false });
  await hold(locks, 'seat:4F');

  expect(await ask(BOOK)).toMatchObject({ errors: [{ extensions: { code: 'LOCK_BUSY' } }] });
});
