import { Global, Module } from '@nestjs/common';
import { Dispatcher } from './dispatcher.js';
import { ProcessLock } from './process-lock.js';
import { SetNxLock } from './set-nx-lock.js';

@Global()
@Module({ providers: [Dispatcher, ProcessLock, SetNxLock], exports: [Dispatcher] })
export class StrategiesModule {}
