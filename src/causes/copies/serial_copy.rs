//! Copies and kernels take turns where they could overlap.

use crate::base::{CountAndTime, Duration, MIN_REPEATS, SpanSet, ratio, words};
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Detector, Evidence, LARGE_BYTES, ManualPage, Mark, Tip, Wording, caveat, in_phase,
    is_worth_a_replay, steady_transfers, streams,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CallCut, Edit, Fix, LagCut, TargetStream};
use crate::trace::{OpId, OpKind};

pub const CAUSE: Cause = Cause {
    code: "serial-copy",
    flags: CauseFlags::SLOWS_COPIES,
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<SerialCopy>)],
    page: ManualPage {
        title: "Your copies and kernels take turns",
        what: "A GPU has copy engines that work beside its kernels, but only for copies on another stream. On the \
               compute stream, or behind a sync, each upload or download leaves the kernels waiting. The GPU looks \
               busy all the time, and an iteration costs the sum of both in place of the larger.",
        recognised: "Pinned copies of 64 KiB or more with no kernel running beside them, and kernels with no copy. The \
                     replay gives each direction a stream of its own, as if it ran one iteration ahead or behind. The \
                     trace cannot tell whether the next input is known that early. Pageable copies need pinning first.",
        cure: "Use two buffers. Upload the next input on a second stream, and download the last result on a third, \
               while this iteration's kernels run. Order the streams with events, both ways: a buffer must be filled \
               before it is read, and read before it is refilled. The host must wait for a copy before it touches that \
               copy's pinned memory.",
        language: "cpp",
        before: "for (int i = 0; i < n; i++) {\n    \
                 cudaMemcpyAsync(input, host[i], bytes, cudaMemcpyHostToDevice, stream);\n    \
                 infer(input, stream);\n\
                 }",
        after: "for (int i = 0; i < n; i++) {\n    \
                int slot = i % 2;\n    \
                cudaStreamWaitEvent(copies, used[slot], 0);   // its last reader is done\n    \
                cudaMemcpyAsync(inputs[slot], host[i], bytes, cudaMemcpyHostToDevice, copies);\n    \
                cudaEventRecord(filled[slot], copies);\n    \
                cudaStreamWaitEvent(stream, filled[slot], 0);\n    \
                infer(inputs[slot], stream);\n    \
                cudaEventRecord(used[slot], stream);\n\
                }",
    },
};

/// The advice covers both uploads and downloads if the lesser takes this share of the greater's time. A guess.
const BOTH_WAYS: f64 = 0.25;

struct SerialCopy {
    /// The large pinned copies that mostly ran with no kernel beside them.
    copies: Vec<OpId>,
    /// The time in which kernels ran with none of the pinned copies beside them.
    kernels_alone: Duration,
}

impl Evidence for SerialCopy {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let trace = phase.trace;
        let ops = &trace.ops;
        let is_pinned = |op: &OpId| {
            let shape = trace.op_shape(*op);
            !shape.pageable && shape.bytes >= LARGE_BYTES && phase.graph.host.launcher[*op].is_some()
        };
        let mut copies: Vec<OpId> = steady_transfers(phase).filter(is_pinned).collect();
        let copying: SpanSet = copies.iter().map(|op| ops.span[*op]).collect();
        if !is_worth_a_replay(phase, copying.total()) {
            return None;
        }
        let computing = phase.spans_of(OpKind::computes);
        let kernels_alone = computing.total() - computing.shared_with(&copying);
        copies.retain(|op| 2 * computing.within(ops.span[*op]) < ops.span[*op].len());
        let alone: Duration = copies.iter().map(|op| ops.span[*op].len()).sum();
        let is_notable = copies.len() >= MIN_REPEATS && is_worth_a_replay(phase, alone.min(kernels_alone));
        if is_notable { Some(Self { copies, kernels_alone }) } else { None }
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let graph = phase.graph;
        let ops = &phase.trace.ops;
        let [uploading, downloading] = [OpKind::Upload, OpKind::Download].map(|kind| self.sum(phase, kind).time);
        // Downloads can hide behind the kernels or the uploads. This share of their time is too much to hide.
        let exposed_share = 1.0 - ratio(self.kernels_alone.max(uploading), downloading).min(1.0);
        let mut moves = Vec::new();
        let mut returning = Vec::new();
        let mut hidden = Vec::new();
        for &op in &self.copies {
            let blocking = graph.host.launcher[op].filter(|call| graph.links.blocks_on_itself(*call));
            if ops.kind[op] == OpKind::Upload {
                moves.push((op, TargetStream::NewStream(0)));
                returning.extend(blocking);
            } else if blocking.is_none() {
                moves.push((op, TargetStream::NewStream(1)));
            } else {
                // The call is also the host's wait for the kernels, which is no part of this cause and stays.
                hidden.push((op, ops.span[op].len().scaled(exposed_share)));
            }
        }
        let lags = Edit::Lags(LagCut::Excess, self.copies.clone());
        Some(Fix::new([Edit::Move(moves), Edit::Calls(CallCut::WAITS, returning), Edit::Work(hidden), lags]))
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.copies.iter().filter_map(|op| BlamedSpan::launch_of(phase, *op, phase.trace.ops.span[*op].len())).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let mut clauses = Vec::new();
        for (kind, noun) in [(OpKind::Upload, "upload"), (OpKind::Download, "download")] {
            let copies: Vec<OpId> = self.of_kind(phase, kind).collect();
            let sum = self.sum(phase, kind);
            if sum.count == 0 {
                continue;
            }
            let bytes = trace.bytes_of(copies.iter().copied());
            let count = words::count(sum.count, &format!("pinned {noun}"));
            let size = words::bytes(bytes / sum.count as u64);
            let rate = words::rate(bytes, sum.time);
            clauses.push(format!("{count} of about {size} took {} at {rate}", words::time(sum.time)));
            wording.fact(format!("{noun}s with no kernel beside them"), streams(trace, &copies), sum);
        }
        let kernels = format!("Kernels ran for {} with no such copy beside them.", words::time(self.kernels_alone));
        wording.say(format!("{}, with no kernel running. {kernels}", clauses.join(", and ")));
        wording.say("The saving assumes that an iteration's input does not depend on the result of the one before.");
        let bytes_of = |op: &OpId| trace.op_shape(*op).bytes;
        let max_bytes = self.copies.iter().map(bytes_of).max().unwrap_or_default();
        let largest: Vec<OpId> = self.copies.iter().copied().filter(|op| bytes_of(op) >= max_bytes / 2).collect();
        let typical = largest[largest.len() / 2];
        let label = format!("{} with no kernel beside it", words::bytes(bytes_of(&typical)));
        wording.show(Mark::of_transfer(trace.ops.get(typical), &label), None);
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let [uploading, downloading] = [OpKind::Upload, OpKind::Download].map(|kind| self.sum(phase, kind).time);
        if uploading.min(downloading) >= uploading.max(downloading).scaled(BOTH_WAYS) {
            tips_for_both_ways()
        } else if uploading > downloading {
            tips_for_uploads()
        } else {
            tips_for_downloads()
        }
    }
}

impl SerialCopy {
    fn of_kind(&self, phase: &PhaseView, kind: OpKind) -> impl Iterator<Item = OpId> {
        self.copies.iter().copied().filter(move |op| phase.trace.ops.kind[*op] == kind)
    }

    fn sum(&self, phase: &PhaseView, kind: OpKind) -> CountAndTime {
        self.of_kind(phase, kind).map(|op| phase.trace.ops.span[op].len()).collect()
    }
}

const UPLOAD_IN_PYTORCH: Tip = Tip::of(
    Software::PyTorch,
    "overlap the uploads",
    "upload the next pinned batch with non_blocking=True under `with torch.cuda.stream(side)`. Before you use it, call \
     current.wait_stream(side) and batch.record_stream(current). Do not write to the pinned one until its copy is \
     over.",
);
const DOWNLOAD_IN_PYTORCH: Tip = Tip::of(
    Software::PyTorch,
    "overlap the downloads",
    "call side.wait_stream(current) and result.record_stream(side), then copy to a pinned tensor with \
     non_blocking=True under `with torch.cuda.stream(side)`. Call side.synchronize() before you read the copy or \
     overwrite the result.",
);

fn tips_for_both_ways() -> Vec<Tip> {
    let general = "Use two sets of buffers. While this iteration's kernels run, upload the next input on a second \
                   stream, and download the last result on a third. Order the streams with events, so that no buffer \
                   is read or refilled too early, and wait for a download before the host reads it.";
    let in_jax = "jax.device_put the next batch early, and fetch results with copy_to_host_async().";
    vec![
        Tip::new("overlap copies and kernels", general),
        UPLOAD_IN_PYTORCH,
        DOWNLOAD_IN_PYTORCH,
        Tip::of(Software::Jax, "overlap copies and kernels", in_jax).with(caveat::JAX_PUT),
        Tip::note_for(Software::TensorRt, "give each set of buffers its own stream and its own execution context."),
    ]
}

fn tips_for_uploads() -> Vec<Tip> {
    let general = "Upload the next input on a second stream, into a second buffer, while this one's kernels run. Or \
                   upload fewer bytes, and convert on the GPU.";
    let in_jax = "jax.device_put the next batch before you wait for this step's result.";
    vec![
        Tip::new("overlap the uploads", general).with(caveat::TWO_STREAMS),
        UPLOAD_IN_PYTORCH,
        Tip::of(Software::Jax, "overlap the uploads", in_jax).with(caveat::JAX_PUT),
        Tip::note_for(Software::TensorRt, "use two sets of buffers, and a stream for the copies.")
            .with(caveat::TWO_STREAMS),
    ]
}

fn tips_for_downloads() -> Vec<Tip> {
    let general = "Download each result on a second stream, from a second buffer, while the next one's kernels run. \
                   Wait for the download before the host reads it.";
    let in_jax = "start the next step before you read this result, and use copy_to_host_async().";
    vec![
        Tip::new("overlap the downloads", general).with(caveat::TWO_STREAMS),
        DOWNLOAD_IN_PYTORCH,
        Tip::of(Software::Jax, "overlap the downloads", in_jax),
    ]
}
