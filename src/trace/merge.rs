//! Adds one trace's contents to another that is on the same clock.

use super::*;

impl Trace {
    /// Takes over everything in `other`. Its processes stay apart from this trace's.
    pub fn merge(&mut self, mut other: Trace) {
        self.names.hide_like(&other.names);
        let file = self.threads.iter().map(|t| t.process.file).chain(self.streams.iter().map(|s| s.process.file)).max();
        let process = |process: Process| Process { file: file.map_or(0, |last| last + 1), ..process };
        let names: Vec<Name> = other.names.iter().map(|(_, text)| self.names.intern(text)).collect();
        let name = |name: Name| names[name.index()];
        let threads =
            other.threads.iter().map(|t| Thread { process: process(t.process), label: t.label.map(name), ..*t });
        let threads: Vec<ThreadId> = threads.map(|thread| self.add_thread(thread)).collect();
        let thread = |thread: ThreadId| threads[thread.index()];
        let devices = self.merge_gpus(std::mem::take(&mut other.platform.gpus));
        let streams = other.streams.iter().map(|stream| Stream {
            process: process(stream.process),
            device: devices.get(&stream.device).copied().unwrap_or(stream.device),
            ..*stream
        });
        let streams: Vec<StreamId> = streams.map(|stream| self.add_stream(stream)).collect();

        for (ours, theirs) in [(&mut self.calls, &other.calls), (&mut self.polls, &other.polls)] {
            theirs.iter().for_each(|row| ours.push(Call { thread: thread(row.thread), name: name(row.name), ..row }));
        }
        for row in other.ops.iter() {
            let shape = self.add_shape(other.shape(row.shape));
            self.ops.push(Op { stream: streams[row.stream.index()], name: name(row.name), shape, ..row });
        }
        for row in other.waits.iter() {
            self.waits.push(Wait { thread: thread(row.thread), name: name(row.name), ..row });
        }
        for row in other.ranges.iter() {
            self.ranges.push(Range { thread: thread(row.thread), name: name(row.name), ..row });
        }
        for row in other.samples.iter() {
            self.samples.push(Sample { thread: thread(row.thread), name: name(row.name), ..row });
        }
        self.overheads.extend(other.overheads.iter().map(|row| Overhead { thread: row.thread.map(thread), ..*row }));
        self.summary.extend(other.summary.iter().map(|row| SummaryRow { name: name(row.name), ..*row }));
        self.stream_modes.extend(other.stream_modes.iter().map(|(key, mode)| ((process(key.0), key.1), *mode)));
        self.targets.extend(other.targets.iter().map(|(key, target)| {
            ((process(key.0), key.1), Target { stream: target.stream.map(|id| streams[id.index()]), ..*target })
        }));
        self.merge_facts(other);
    }

    /// Adds the GPUs that are new, and returns the number that each of `gpus` has here.
    fn merge_gpus(&mut self, gpus: BTreeMap<u32, Gpu>) -> BTreeMap<u32, u32> {
        let known = &mut self.platform.gpus;
        let number = |(id, gpu): (u32, Gpu)| {
            let same = known
                .iter()
                .find(|(number, other)| other.identity == gpu.identity && (!gpu.identity.is_empty() || **number == id));
            let free = || (id..u32::MAX).find(|number| !known.contains_key(number)).unwrap_or(id);
            let number = same.map_or_else(free, |(number, _)| *number);
            known.entry(number).or_insert(gpu);
            (id, number)
        };
        gpus.into_iter().map(number).collect()
    }

    fn merge_facts(&mut self, other: Trace) {
        self.board.tied = other.board.tied || self.board.tied && other.board.samples.is_empty();
        self.board.samples.extend(other.board.samples);
        self.board.samples.sort_by_key(|sample| sample.time);
        self.inferences.extend(other.inferences);
        let platform = &mut self.platform;
        platform.sources.extend(other.platform.sources);
        platform.software.extend(other.platform.software);
        platform.driver = platform.driver.take().or(other.platform.driver);
        platform.cuda = platform.cuda.take().or(other.platform.cuda);
        platform.profiler = platform.profiler.take().or(other.platform.profiler);
        self.captured.os_calls |= other.captured.os_calls;
        self.captured.scheduler |= other.captured.scheduler;
        self.captured.cut_off |= other.captured.cut_off;
        self.captured.serialised_kernels |= other.captured.serialised_kernels;
        self.captured.lengths_only |= other.captured.lengths_only;
        other.damage.into_iter().for_each(|(what, rows)| self.count_damage(what, rows));
        self.warnings.extend(other.warnings);
        self.remarks.extend(other.remarks);
    }
}
