import { expect, test } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { RedisLockModule } from 'nestjs-locked';
import { AppModule, exercise, Stock } from './app';

test('locks work in Redis', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  await exercise(module.createNestApplication());
  expect(module.get(Stock).sold).toBe(5);
}, 60_000);

test('locks work in memory', async () => {
  const module = await Test.createTestingModule({
    imports: [RedisLockModule.forTesting()],
    providers: [Stock],
  }).compile();
  expect(await module.get(Stock).sell('8')).toBe('8 under stock:8');
  await module.close();
});
