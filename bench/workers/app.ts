import 'reflect-metadata';
import { type DynamicModule, type INestApplicationContext, Module, type Provider } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

export function boot(lockModule: DynamicModule, ...providers: Provider[]): Promise<INestApplicationContext> {
  @Module({ imports: [lockModule], providers })
  class BenchModule {}
  return NestFactory.createApplicationContext(BenchModule, { logger: ['error'] });
}
