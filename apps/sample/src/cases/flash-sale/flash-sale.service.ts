import { GoneException, Injectable } from '@nestjs/common';
import { Locked } from 'nestjs-locked';
import { simulateWork } from '../../strategies/work.js';
import { type Order, StockRepository } from '../stock/stock.repository.js';

@Injectable()
export class FlashSaleService {
  constructor(private readonly stock: StockRepository) {}

  async order(productId: string, sale: number): Promise<Order> {
    const { id, remaining } = await this.stock.read(productId, sale);
    if (remaining === 0) throw new GoneException('Sold out');
    await simulateWork();
    return this.stock.write(id, remaining - 1);
  }

  @Locked('stock:<productId>')
  async orderLocked(productId: string, sale: number): Promise<Order> {
    return this.order(productId, sale);
  }

  @Locked('stock:<productId>', { wait: 0 })
  async orderOrGiveUp(productId: string, sale: number): Promise<Order> {
    return this.order(productId, sale);
  }
}
