import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { type App, LOCKER, type LockerRef, ownLocker, runningApps } from './locker-lookup.js';
import { startBootMethods } from '../decorators/boot-methods.js';
import { guardHandlers } from '../http/request-binding.js';
import { LockUsageError } from '../../errors.js';
import type { Locker } from '../../core/locker.js';

/** Ties an app's locks to its start and its shutdown. */
@Injectable()
export class LockLifecycle implements App, OnModuleInit {
  readonly locker: Locker;
  private readonly owned = new WeakSet<object>();
  private bootCalls = 0;
  private closedBy: object | undefined;

  constructor(
    @Inject(LOCKER) ref: LockerRef,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
  ) {
    this.locker = ownLocker(ref);
    // Each import has locks of its own, and where a provider stands would decide which it gets.
    const lockers = discovery.getProviders().filter(({ token }) => token === LOCKER);
    if (lockers.length > 1) {
      throw new LockUsageError(
        `${[...new Set(lockers.map(({ host }) => host?.name))].join(' or ')} is imported more than once. It is global, ` +
          'so import it in the root module only. In a test, replace it with overrideModule().',
      );
    }
    guardHandlers(discovery);
    // Not in onModuleInit: that of another module may run first, and call a locked method.
    runningApps.add(this);
  }

  owns(instance: object): boolean {
    if (!this.owned.has(instance) && this.discovery.getProviders().some((provider) => provider.instance === instance)) {
      this.owned.add(instance);
    }
    return this.owned.has(instance);
  }

  onModuleInit(): Promise<void> {
    return this.locker.store.open();
  }

  /**
   * Two modules call this, the first and the last in the round of `onApplicationBootstrap`. Leaders start at the second
   * call, after the hooks of all other modules. Nest can run the whole round twice, as when a microservice's `listen()`
   * follows its `init()`, and the second round must start nothing.
   */
  booted(): void {
    if (++this.bootCalls !== 2) return;
    try {
      startBootMethods(this.discovery, this.locker);
    } catch (error) {
      // Nest runs no shutdown hook after a failed boot, so without this call the store's connections would stay open for ever.
      void this.close();
      throw error;
    }
  }

  /** Returns whoever called it first. */
  beginClosing(caller: object): object {
    this.locker.shutdown.begin();
    return (this.closedBy ??= caller);
  }

  async close(): Promise<void> {
    await this.locker.close();
    runningApps.delete(this);
  }
}
