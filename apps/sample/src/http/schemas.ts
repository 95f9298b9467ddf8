import { z } from 'zod';
import { LIMITS } from '../limits.js';

/** PostgreSQL cannot store a NUL, and half a surrogate pair would reach storage as another id. */
export const text = (maxLength: number): z.ZodString =>
  z
    .string()
    .min(1)
    .max(maxLength)
    .refine((value) => !/[\p{Cc}\p{Cs}]/u.test(value), 'Must not contain control characters or broken Unicode');

export const Id = text(LIMITS.idLength);

export const IdParams = z.object({ id: Id });
export type IdParams = z.infer<typeof IdParams>;
