import { tsImport } from 'tsx/esm/api';

// Redis is installed once, here, so that parallel workers neither race to do it nor time out on it.
export default async function globalSetup() {
  const { findRedisBinary } = await tsImport('../../tools/redis-server.ts', import.meta.url);
  process.env.REDIS_SERVER = await findRedisBinary();
}
