import { GoneException, Injectable } from '@nestjs/common';
import { Locked } from 'nestjs-locked';
import { simulateWork } from '../../strategies/work.js';
import { type Order, StockRepository } from '../stock/stock.repository.js';

@Injectable()
export class SegmentedStockService {
  // Taking the segments in turn keeps their queues even. A random pick leaves some idle while others are long.
  private turn = 0;

  constructor(private readonly stock: StockRepository) {}

  /** Moves on from a segment that ran out during the wait, so "sold out" means that all of them are empty. */
  async order(productId: string, sale: number, orderFrom: (segment: number) => Promise<Order | null>): Promise<Order> {
    for (;;) {
      const segments = await this.stock.segmentsInStock(productId, sale);
      if (segments.length === 0) throw new GoneException('Sold out');
      const order = await orderFrom(segments[this.turn++ % segments.length]);
      if (order) return order;
    }
  }

  async orderFrom(productId: string, sale: number, segment: number): Promise<Order | null> {
    const { id, remaining } = await this.stock.read(productId, sale, segment);
    if (remaining === 0) return null;
    await simulateWork();
    return this.stock.write(id, remaining - 1);
  }

  @Locked('segment:<productId>:<segment>')
  async orderFromLocked(productId: string, sale: number, segment: number): Promise<Order | null> {
    return this.orderFrom(productId, sale, segment);
  }
}
