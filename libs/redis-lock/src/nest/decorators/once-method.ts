import { ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { LockUsageError } from '../../errors.js';
import { returnsObservable } from './wrapping.js';

const ANSWERS_BY_ITSELF = [RouteParamtypes.RESPONSE, RouteParamtypes.NEXT].map((type) => `${type}:`);

/** Throws a `LockUsageError` unless all that the method answers is in one result, which `once` can give again. */
export function checkOnceMethod(
  prototype: object,
  property: string | symbol,
  where: string,
  isStream: boolean = returnsObservable(prototype, property),
): void {
  if (isStream) throw new LockUsageError(`${where}: "once" stores one result, so it cannot take an Observable.`);
  const parameters = Object.keys(Reflect.getMetadata(ROUTE_ARGS_METADATA, prototype.constructor, property) ?? {});
  if (parameters.some((parameter) => ANSWERS_BY_ITSELF.some((kind) => parameter.startsWith(kind)))) {
    throw new LockUsageError(`${where}: "once" replays what is returned, so it cannot take @Res() or @Next().`);
  }
}

export function checkOnceRoute(controller: Function, property: string | symbol): void {
  checkOnceMethod(controller.prototype, property, `@LockedRequest on ${controller.name}.${String(property)}`);
}
