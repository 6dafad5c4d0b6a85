//! Numbers that are shown in place of the names that could give a model away.

use super::{Column, Name, OpKind, SummaryKind, Trace, filled, shorten};
use rustc_hash::FxHashMap;

/// The numbers given so far. Runs that are compared share them, so that one kernel has one alias in both.
#[derive(Default)]
pub struct Aliases {
    /// By what the name is of, then by its short form: profilers spell signatures differently.
    numbers: FxHashMap<&'static str, FxHashMap<String, usize>>,
}

impl Aliases {
    /// Changes how kernels, ranges, functions and named threads are shown. Rules still read the recorded names.
    pub fn apply(&mut self, trace: &mut Trace) {
        let mut is_done: Column<Name, bool> = filled(trace.names.len(), false);
        // CUDA and OS calls keep their names, though a stack or a range may repeat them.
        let summed_calls = summed(trace, &[SummaryKind::Call, SummaryKind::Os]);
        for name in trace.calls.name.iter().chain(&trace.waits.name).copied().chain(summed_calls) {
            is_done[name] = true;
        }
        is_done[Name::default()] = true;
        let mut aliases = Vec::new();
        for (noun, name) in private_names(trace) {
            if !std::mem::replace(&mut is_done[name], true) {
                let given = self.numbers.entry(noun).or_default();
                let next = given.len() + 1;
                let number = given.entry(shorten(trace.recorded(name))).or_insert(next);
                aliases.push((name, format!("{noun}_{number}")));
            }
        }
        trace.names.show_as(aliases);
    }
}

fn summed(trace: &Trace, kinds: &[SummaryKind]) -> impl Iterator<Item = Name> {
    trace.summary.iter().filter(|row| kinds.contains(&row.kind)).map(|row| row.name)
}

/// Each use of a name that the user chose, with what it names.
fn private_names(trace: &Trace) -> impl Iterator<Item = (&'static str, Name)> {
    let kernels = trace.ops.iter().filter(|op| op.kind == OpKind::Kernel).map(|op| op.name);
    let kernels = kernels.chain(summed(trace, &[SummaryKind::Kernel]));
    let ranges = trace.ranges.name.iter().copied().chain(summed(trace, &[SummaryKind::Range]));
    let functions = trace.stacks.iter().filter_map(|(_, frame)| frame.function);
    let threads = trace.threads.iter().filter_map(|thread| thread.label);
    (kernels.map(|name| ("kernel", name)))
        .chain(ranges.map(|name| ("range", name)))
        .chain(functions.map(|name| ("function", name)))
        .chain(threads.map(|name| ("thread", name)))
}
