import { httpClient, newId } from './http.js';

/** Puts a new product on sale in the sample at `url`. */
export async function newProduct(url: string, stock: number, segments?: number) {
  const { get, post, put } = httpClient(url);
  const id = newId();
  const restock = (stock: number) => put(`/products/${id}`, { stock, segments });
  await restock(stock);
  return {
    id,
    restock,
    order: (search = '') => post(`/products/${id}/orders?${search}`),
    totals: async (): Promise<{ ordered: number; stock: number }> => (await get(`/products/${id}`)).body,
  };
}
