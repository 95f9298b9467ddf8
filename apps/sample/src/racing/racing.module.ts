import { Module } from '@nestjs/common';
import { RaceController } from './race.controller.js';

@Module({ controllers: [RaceController] })
export class RacingModule {}
