// An app with one idempotent route, whose handler is the test's own function.
import { Body, Controller, type INestApplication, type PipeTransform, type Provider } from '@nestjs/common';
import { Post, Req, RequestTimeoutException, Res, UseGuards } from '@nestjs/common';
import { Idempotent, type IdempotentOptions, type LockService, RedisLockModule } from 'nestjs-locked';
import { from, mergeMap, race } from 'rxjs';
import { bootHttpApp, type LockSetup, type Platform } from '../../support/apps.js';
import { send, type Sending } from '../../support/http-client.js';
import { type Gate, gate, until } from '../../support/waiting.js';

/** Makes the header `x-user` the user's id. */
export const login = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (request.headers['x-user']) request.user = { id: request.headers['x-user'] };
    return true;
  },
};

/** An interceptor that answers the first request with a 408 when the test opens the gate. */
export function timeoutAt({ opened }: Gate) {
  let requests = 0;
  const timedOut = from(opened).pipe(mergeMap(() => Promise.reject(new RequestTimeoutException())));
  return { intercept: (_context, next) => (requests++ === 0 ? race(next.handle(), timedOut) : next.handle()) };
}

export interface RouteSetup {
  options?: IdempotentOptions;
  /** In place of `@Post('pay')`. */
  route?: MethodDecorator;
  /** From the top down, all above `@Idempotent`. */
  decorators?: any[];
  /** The handler answers by itself, through `@Res()`. */
  answers?: boolean;
  pipe?: PipeTransform;
  providers?: Provider[];
  locks?: LockSetup;
  prepare?: (app: INestApplication) => unknown;
}

/** `run` counts from 1. */
export type Handler = (given: { run: number; request: any; response: any; locks: LockService }) => unknown;

export async function serveRoute(platform: Platform, handler: Handler, setup: RouteSetup = {}) {
  const state = { runs: 0, arrived: 0, closed: 0 };
  const counting = {
    canActivate(context) {
      const response = context.switchToHttp().getResponse();
      (response.raw ?? response).once('close', () => state.closed++);
      return ++state.arrived > 0;
    },
  };

  @Controller()
  @UseGuards(login, counting)
  class Payments {
    pay(
      @Req() request: any,
      @Res({ passthrough: !setup.answers }) response: any,
      @Body(setup.pipe ?? { transform: (body) => body }) _body: unknown,
    ) {
      return handler({ run: ++state.runs, request, response, locks: booted.locks });
    }
  }
  const decorators = [setup.route ?? Post('pay'), ...(setup.decorators ?? []), Idempotent(setup.options)];
  const descriptor = Object.getOwnPropertyDescriptor(Payments.prototype, 'pay');
  Object.defineProperty(Payments.prototype, 'pay', Reflect.decorate(decorators, Payments.prototype, 'pay', descriptor));

  const metadata = { controllers: [Payments], providers: setup.providers };
  const booted = await bootHttpApp(setup.locks ?? RedisLockModule.forTesting(), metadata, platform, setup.prepare);
  const post = (sending?: Sending, query = '') => send(`${booted.url}/pay${query}`, sending);

  /** Sends a request, and hangs up once `isTime`. Resolves when the app has noticed. */
  async function hangUp(isTime: () => unknown = () => state.runs > 0, sending?: Sending): Promise<void> {
    const [client, closed] = [new AbortController(), state.closed];
    post({ ...sending, signal: client.signal }).catch(() => {});
    await until(isTime);
    client.abort();
    await until(() => state.closed > closed);
  }
  return { ...booted, post, hangUp, state };
}

/** A route whose handler waits until the test opens `end`. */
export async function serveSlowRoute(platform: Platform, handler: Handler, setup?: RouteSetup) {
  const end = gate();
  const route = await serveRoute(platform, (given) => end.opened.then(() => handler(given)), setup);
  return { ...route, end, started: () => until(() => route.state.runs > 0) };
}
