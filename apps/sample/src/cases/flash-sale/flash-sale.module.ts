import { Module } from '@nestjs/common';
import { SegmentedStockModule } from '../segmented-stock/segmented-stock.module.js';
import { StockModule } from '../stock/stock.module.js';
import { FlashSaleService } from './flash-sale.service.js';
import { ProductController } from './product.controller.js';
import { ShortLeaseService } from './short-lease.service.js';

@Module({
  imports: [StockModule, SegmentedStockModule],
  controllers: [ProductController],
  providers: [FlashSaleService, ShortLeaseService],
})
export class FlashSaleModule {}
