//! Mends operations whose recorded end is impossible, as when a profiler's counter overflows.

use crate::base::{Duration, micros, words};
use crate::trace::{OpId, OpKind, Trace};

/// An operation is cut only if it ends more than this after a later launch's. With programmatic dependent launch, a
/// kernel may end a little after the next one on its stream. A guess; none does in any recording at hand.
const LONGEST_TRUE_OVERLAP: Duration = micros(100);

/// Cuts each operation that outlasts a later launch's on its stream to where the next operation starts, since a stream
/// runs its work in order. The operations must be sorted.
pub fn cut(trace: &mut Trace) {
    let ops = &mut trace.ops;
    let mut count = 0;
    let mut removed = Duration::ZERO;
    let mut next: Option<OpId> = None;
    // The nodes of a graph share their launch and may run side by side, so only another launch can show an overrun.
    let mut of_next_launch: Option<OpId> = None;
    for op in ops.ids().rev() {
        // Migrations are no stream's work, and a DLA's tasks are inferred.
        if ops.correlation[op] == 0 || matches!(ops.kind[op], OpKind::Migration | OpKind::Dla) {
            continue;
        }
        let Some(next) = next.replace(op) else { continue };
        if ops.correlation[next] != ops.correlation[op] {
            of_next_launch = Some(next);
        }
        if let Some(later) = of_next_launch
            && ops.span[op].end > ops.span[later].end + LONGEST_TRUE_OVERLAP
            && ops.stream[later] == ops.stream[op]
            && ops.correlation[later] > ops.correlation[op]
        {
            removed += ops.span[op].end - ops.span[next].start;
            ops.span[op].end = ops.span[next].start;
            count += 1;
        }
    }
    if count > 0 {
        trace.warnings.push(format!(
            "The recorded end of {} lies past later work on the same stream, which is impossible. Each was cut to \
             where the next begins, by {} in all.",
            words::count(count, "GPU operation"),
            words::time(removed)
        ));
    }
}
