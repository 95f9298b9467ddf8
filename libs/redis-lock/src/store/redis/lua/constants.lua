-- The script's constants. `tools/embed-lua.ts` writes each value in the place of its name, so a name costs nothing at run
-- time. A name that ends in _MS and is not here comes from `time/timing.ts`.

-- ---- Stored formats. Other releases rely on these values, and records.lua and due.lua explain them.

-- The scores of a queue fall into three bands: limits, holders' expiries in ms, and waiters' places.
local HIGHEST_LIMIT = 1000000000
local FIRST_PLACE = 1000000000000000
-- The edges of those bands, as ZRANGEBYSCORE takes them. A "(" leaves the number itself out.
local EXPIRIES_FROM = '(1e9'
local EXPIRIES_TO = '(1e15'
local PLACES_FROM = '1e15'

-- This comes before a holder's id, in the member of a queue whose score is the holder's limit.
local LIMIT_OF = '='
-- This comes after the id of a holder that has released, and whose key stays taken for minHold.
local KEPT = '+'
-- The field of a lock's hash that has the last place given out.
local LAST_PLACE = 'arrivals'

-- The members of a bucket's `due` set. The first two come before a lock's name, and the third before a process's.
local EXPIRY_OF = 'e'
local ADMISSION_TO = 'c'
local HEARTBEAT_OF = '@'
local LAST_HEARTBEAT = '~'
local END_OF_SILENCE = '^'

-- ---- What the script and the TypeScript beside it agree on.

-- ARGV starts with this many arguments about the batch. The commands' own follow.
local BATCH_ARGUMENTS = 1
-- A command about one lock has these, unless its file says otherwise.
local LOCK_KEYS = 4
local LOCK_ARGUMENTS = 2

local PLAIN_RELEASE = 'release 0 0'

-- The replies of the commands that renew, release or store.
local GONE = 0
local DONE = 1
local DECLINED = 2

-- ---- Limits of the script's own.

-- How many records one script may admit or drop, beyond two for each command, so that it never blocks Redis for long.
local SPARE_STEPS = 128
-- How many members one command reads from a set that can be of any size.
local PAGE = '256'
-- `inspect` reads the records of at most this many waiters.
local MOST_INSPECTED = 1000

-- The grants of one script can put the mark this many µs ahead of the clock. More means that the clock was set back.
local MOST_MARK_LEAD = 1000

-- For each millisecond on Redis's clock, at least this much passes on a process's clock.
local SLOWEST_CLOCK = 0.99

-- The keys of a contended lock must outlive each record by the margin. When they would not, they get the spare time too,
-- so that a hot lock needs a new expiry once a second, and not for each holder.
local KEY_MARGIN_MS = 100
local KEY_SPARE_MS = 1000
