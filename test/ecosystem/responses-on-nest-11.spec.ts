// This folder has Nest 11, which treats a response that fails or whose client leaves in other ways than Nest 12 does: it
// ends a broken one as if it were whole, and leaves the stream of a file running. So these specs run here too.
import '../faults/locked-routes.spec.js';
import '../library/idempotent/endings.spec.js';
import '../library/request-streams.spec.js';
