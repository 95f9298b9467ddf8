// Redis is installed once, here, so that parallel workers neither race to do it nor time out on it.
export default async function globalSetup() {
  if (process.env.REDIS_SERVER) return;
  const { tsImport } = await import('tsx/esm/api');
  const { findRedisBinary } = await tsImport('../../tools/redis-server.ts', import.meta.url);
  process.env.REDIS_SERVER = await findRedisBinary();
}
