import pg from 'pg';

/** The rows of one query, over a connection of its own. */
export async function query(databaseUrl: string, text: string, values?: unknown[]): Promise<any[]> {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}
