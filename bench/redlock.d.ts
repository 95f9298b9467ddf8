// The package has types, but its "exports" hide them.
declare module 'redlock' {
  export default class Redlock {
    constructor(clients: unknown[], settings: { retryCount: number });
    using<T>(resources: string[], duration: number, routine: () => Promise<T>): Promise<T>;
  }
}
