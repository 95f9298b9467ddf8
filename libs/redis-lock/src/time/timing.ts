// The timeouts that depend on each other, in milliseconds. `timing.spec.ts` states how they relate, and fails if a
// change to one of them breaks a promise. A timeout that depends on no other stays in the file that uses it.

/** The docs promise that a call ends no later than this after its `wait`. */
export const PROMISED_OVERRUN_MS = 1000;

/**
 * When its `wait` is over, a call has some overtime for the store's last answers, which tell "busy" from "unavailable".
 * Overtime is counted in slices, so a blocked event loop uses up one slice only and is not taken for an outage.
 */
export const OVERTIME_SLICE_MS = 300;
export const OVERTIME_SLICES = 3;
export const OVERTIME_MS: number = OVERTIME_SLICE_MS * OVERTIME_SLICES;

/** How much of its overtime a call may spend waiting for a rival that has some of the same keys to give them back. */
export const RIVAL_WAIT_MS = 550;

/** A rival that has held a key for longer than this has all its keys, and is not about to give one back. */
export const TENTATIVE_HOLD_MS = 500;

/** How long a call that tries several keys at once waits for every answer, before it takes the keys one by one. */
export const TRY_ALL_MS = 800;

/** How long a caller whose work is done waits for the store to confirm the release, or the stored result. */
export const RELEASE_PATIENCE_MS = 750;

/** The same for `detach`, which fails without a confirmation and therefore waits longer. */
export const DETACH_PATIENCE_MS = 2000;

/**
 * A release that fails is sent again for this long or for one lease, whichever is longer. A place in a queue can outlast
 * a short lease, and would hold up the waiters behind it when its turn comes.
 */
export const RELEASE_RETRY_MS = 10_000;

/** The pause before a failed request is sent again doubles from the first of these to the second. */
export const FIRST_RETRY_MS = 10;
export const LONGEST_RETRY_MS = 400;

/** The scheduler's timer never sleeps longer, so an alarm that is further off is set without touching that timer. */
export const LONGEST_SLEEP_MS = 300;

/** A request on an abandoned connection can arrive late. For this long, the release that undoes it is repeated. */
export const STRAY_REQUEST_MS = 10_000;
export const STRAY_RELEASE_PAUSE_MS = 1000;

// Silence. These count the time in which a server owes an answer and sends no byte, while this process is running.

/** The docs promise that a waiting call with `onUnavailable` notices an outage within this time. */
export const PROMISED_NOTICE_MS = 1000;

/** How often a connection that is owed an answer looks whether bytes have arrived, and how often an idle one wakes. */
export const BUSY_LOOK_MS = 50;
export const IDLE_LOOK_MS = 250;

/** After this much silence the server is "quiet": a call whose overtime ends then blames an outage, not a slow link. */
export const QUIET_MS = 500;

/** After this much silence the server has an outage. */
export const SILENCE_MS = 750;

/** After this much silence the connection is replaced. */
export const RECONNECT_AFTER_MS = 1000;

/** A process that has not run for this long was paused: frozen, suspended or blocked. */
export const PAUSE_MS = 1000;

/** A connection that has not answered since a pause may have been dropped during it, and is replaced sooner. */
export const RECONNECT_AFTER_PAUSE_MS = 350;

/** How often the watches of `onUnavailable` look for an outage, and in every how many rounds they send a probe. */
export const WATCH_ROUND_MS = 50;
export const ROUNDS_PER_PROBE = 2;

/** For this long, a reply such as LOADING stands for an outage, unless a later reply says that it is over. */
export const OUTAGE_REPLY_MS = 250;

/** How long Redis's WAIT may wait for the Redis replicas. The connection is silent meanwhile. */
export const REPLICA_TIMEOUT_MS = 300;

/** A store that closes gives up on its last commands once the server has answered nothing for this long. */
export const CLOSING_PATIENCE_MS = 500;

// Waiting in Redis's queues. `tools/embed-lua.ts` writes these into the script too. Processes of other releases share
// those queues, and judge this one's heartbeats by the same values.

/** A process sends a heartbeat this often, for each bucket in which it waits. */
export const HEARTBEAT_MS = 600;

/** Any contended command counts as a heartbeat too, but Redis records one no more often than this for each process. */
export const HEARTBEAT_SPACING_MS = 100;

/** When no process has sent a heartbeat for this long, Redis itself may have been out of reach. */
export const HEARTBEAT_SILENCE_MS = 1200;

/** A process whose heartbeats were further apart than this may have been passed over, and asks for each key again. */
export const LONGEST_HEARTBEAT_GAP_MS = 1500;

/**
 * A process without a heartbeat for this long is passed over. A waiter that is admitted without a full lease must confirm
 * within this time of its process's last heartbeat.
 */
export const PRESUMED_DEAD_MS = 2000;

/** Redis keeps what has come due at least this long, for the heartbeats that have not fetched it yet. */
export const DUE_KEPT_MS = 10_000;

/**
 * The leases that a message may grant. A shorter one could be over before a waiter that missed the message asks. A
 * longer one would cost too much if the waiter has just frozen, and is for work beside which a round trip is nothing.
 */
export const SHORTEST_PUSHED_LEASE_MS = 2000;
export const LONGEST_PUSHED_LEASE_MS = 10_000;

/** Node's timers take no longer delay. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;
