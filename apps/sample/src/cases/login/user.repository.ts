import { Injectable } from '@nestjs/common';
import { Pool } from 'pg';

/** `open_id` has no unique index here, so that the lock is what prevents duplicates. A real system should have both. */
@Injectable()
export class UserRepository {
  constructor(private readonly sql: Pool) {}

  async idsOf(openId: string): Promise<string[]> {
    const query = 'SELECT id FROM sample_users WHERE open_id = $1 ORDER BY id';
    const { rows } = await this.sql.query<{ id: string }>(query, [openId]);
    return rows.map(({ id }) => id);
  }

  async create(openId: string): Promise<string> {
    const query = 'INSERT INTO sample_users (open_id) VALUES ($1) RETURNING id';
    const { rows } = await this.sql.query<{ id: string }>(query, [openId]);
    return rows[0].id;
  }
}
