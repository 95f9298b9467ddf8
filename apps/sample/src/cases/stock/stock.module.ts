import { Module } from '@nestjs/common';
import { StockRepository } from './stock.repository.js';

/** The tables that the flash sale and the segmented stock share. */
@Module({ providers: [StockRepository], exports: [StockRepository] })
export class StockModule {}
