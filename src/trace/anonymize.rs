//! Replaces the names that could give a model away.

use super::*;

impl Trace {
    /// Numbers the kernels, ranges, sampled functions and named threads. CUDA and OS calls keep their names.
    pub fn anonymize(&mut self) {
        let mut aliases: FxHashMap<&str, FxHashMap<Name, Name>> = FxHashMap::default();
        let mut replace = |noun: &'static str, name: &mut Name| {
            let given = aliases.entry(noun).or_default();
            let number = given.len() + 1;
            *name = *given.entry(*name).or_insert_with(|| self.names.intern(&format!("{noun}_{number}")));
        };
        let kernels = self.ops.name.iter_mut().zip(&self.ops.kind).filter(|(_, kind)| **kind == OpKind::Kernel);
        kernels.map(|(name, _)| name).chain(&mut self.markers).for_each(|name| replace("kernel", name));
        self.ranges.name.iter_mut().for_each(|name| replace("range", name));
        self.samples.name.iter_mut().for_each(|name| replace("function", name));
        self.threads
            .values
            .iter_mut()
            .filter_map(|thread| thread.label.as_mut())
            .for_each(|name| replace("thread", name));
        for row in &mut self.summary {
            match row.kind {
                SummaryKind::Kernel => replace("kernel", &mut row.name),
                SummaryKind::Range => replace("range", &mut row.name),
                _ => {}
            }
        }
    }
}
