import { expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, HealthIndicatorService, TerminusModule } from '@nestjs/terminus';
import { LockService } from 'nestjs-locked';
import { bootHttpApp, startRedis } from '../support/apps.js';
import { until } from '../support/waiting.js';

@Controller('ready')
class ReadinessController {
  constructor(
    private readonly checks: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly locks: LockService,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.checks.check([
      async () => {
        const health = await this.locks.health();
        const indicator = this.indicators.check('locks');
        return health.available ? indicator.up() : indicator.down(health.reason);
      },
    ]);
  }
}

test('a Terminus check follows Redis down and up again', async () => {
  const server = await startRedis();
  const { url } = await bootHttpApp(
    { connection: server.url },
    { imports: [TerminusModule], controllers: [ReadinessController] },
  );
  const check = async () => {
    const response = await fetch(`${url}/ready`);
    return [response.status, ((await response.json()) as { details: unknown }).details];
  };
  expect(await check()).toEqual([200, { locks: { status: 'up' } }]);

  await server.kill();
  expect(await check()).toEqual([503, { locks: { status: 'down', message: 'Redis did not answer' } }]);

  await server.restart();
  await until(async () => (await check())[0] === 200);
});
