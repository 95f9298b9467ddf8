import pg from 'pg';

/** Every value is text. */
export type TextRow = (string | null)[];

export interface Statement {
  readonly text: string;
  readonly values?: readonly (string | number | boolean | null)[];
  /** Has it prepared under this name, which works only on a connection that has its server process to itself. */
  readonly name?: string | undefined;
}

/**
 * A query that keeps its rows as the server sent them. So the type parsers that an app has set do not apply, and `pg`
 * builds no result object, which took a tenth of this process's time for a lock. The client calls the `handle` methods
 * of any query object, as it does for those of `pg-cursor`.
 */
export class TextQuery extends pg.Query {
  readonly name: string | undefined;
  private readonly textRows: TextRow[];

  constructor(
    { text, values = [], name }: Statement,
    done: (error: Error | null | undefined, rows: TextRow[]) => void,
  ) {
    const textRows: TextRow[] = [];
    super(text, [...values], (error) => done(error, textRows));
    this.name = name;
    this.textRows = textRows;
  }

  handleRowDescription(): void {}

  handleDataRow({ fields }: { fields: TextRow }): void {
    this.textRows.push(fields);
  }

  handleCommandComplete(): void {}
}
