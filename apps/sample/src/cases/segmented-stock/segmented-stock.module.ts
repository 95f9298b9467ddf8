import { Module } from '@nestjs/common';
import { StockModule } from '../stock/stock.module.js';
import { SegmentedStockService } from './segmented-stock.service.js';

/** Its routes are the flash sale's, for a product with more than one segment. */
@Module({ imports: [StockModule], providers: [SegmentedStockService], exports: [SegmentedStockService] })
export class SegmentedStockModule {}
