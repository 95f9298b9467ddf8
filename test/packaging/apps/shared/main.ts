import { NestFactory } from '@nestjs/core';
import { AppModule, exercise } from './app.js';

void NestFactory.create(AppModule, { logger: ['error', 'warn'] }).then(exercise);
