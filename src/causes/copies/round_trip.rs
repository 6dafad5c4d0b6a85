//! Data goes to the host and comes straight back.

use crate::base::{CountAndTime, Duration, Id, Ids, MIN_REPEATS, Span, median, nanos, words};
use crate::catalog::Software;
use crate::causes::{
    Cause, CauseFlags, Code, Confidence, Detector, Evidence, LARGE_BYTES, ManualPage, Mark, RankRule, Tip, When,
    Wording, in_phase, is_worth_a_replay, steady_transfers, streams, threads,
};
use crate::locate::{Blame, BlamedSpan};
use crate::phases::{PhaseKind, PhaseView};
use crate::timeline::{CLOCK_SLACK, CallCut, Edit, Fix, HostCallId, LagCut};
use crate::trace::{OpId, OpKind};
use rustc_hash::FxHashMap;

pub const CAUSE: Cause = Cause {
    code: "round-trip",
    flags: CauseFlags::SLOWS_COPIES.union(CauseFlags::NEEDLESS_BYTES),
    detectors: &[Detector::Phase(PhaseKind::Loop, in_phase::<RoundTrip>)],
    page: ManualPage {
        title: "Data seems to go to the host and straight back",
        what: "One stage returns a host array, such as NumPy's, and the next uploads it again. Both copies, the wait \
               for them and the host's own copying are for nothing, and often cost far more than the kernels.",
        recognised: "A download of 64 KiB or more is over, and before the next kernel an upload of the same size \
                     begins. No trace holds the addresses, so a filter that takes a new frame each time looks the \
                     same. Where the loop begins with such an upload, the causes that need no such condition come \
                     first. The replay removes both copies and the host time that belongs to them.",
        cure: "Pass the device array from one stage to the next, and do the step between them on the GPU. The stages \
               then share one array, so clone it if one writes to what the other still needs.",
        language: "python",
        before: "features = backbone(batch).cpu().numpy()\nscores = head(torch.from_numpy(features).cuda())",
        after: "scores = head(backbone(batch))",
    },
};

/// A host gap near a round trip counts as a Python framework's allocating, filling or freeing of the host array if it
/// takes at most this long for each byte. A longer gap is the program's own work. A guess.
const HOST_NANOS_PER_BYTE: i64 = 1;
/// The search for the kernels before and after a round trip goes at most this many calls each way. A guess.
const NEARBY_CALLS: usize = 32;
/// No core writes memory faster than this, in bytes for each nanosecond. A guess.
const FASTEST_WRITE_BYTES_PER_NANO: u64 = 30;
/// A program hardly makes this many frames before its loop, and keeps them all in memory. A guess.
const TOO_MANY_TO_PREPARE: usize = 1000;

/// A download, and a later upload of the same size with no kernel launched between them.
#[derive(Clone, Copy)]
struct Trip {
    down: OpId,
    up: OpId,
    /// The calls that made the download and the upload.
    calls: [HostCallId; 2],
}

struct RoundTrip {
    trips: Vec<Trip>,
    /// The run's first copy of the largest trip's size is an upload, and the host could have new data each time. So
    /// each upload may be a new input, and each download a result.
    may_be_frames: bool,
}

impl Evidence for RoundTrip {
    fn detect(phase: &PhaseView) -> Option<Self> {
        let trace = phase.trace;
        let ops = &trace.ops;
        let trips = trips(phase);
        // A trip lasts from when its download could have started to the end of its upload.
        let start = |trip: &Trip| ops.span[trip.down].start - phase.graph.lag(trip.down);
        let time = trips.iter().map(|trip| Span::new(start(trip), ops.span[trip.up].end).len()).sum();
        if trips.len() < MIN_REPEATS || !is_worth_a_replay(phase, time) {
            return None;
        }
        let bytes = trips.iter().map(|trip| trace.op_shape(trip.up).bytes).max()?;
        let alike = ops.ids().filter(|op| ops.kind[*op].is_transfer() && trace.op_shape(*op).bytes == bytes);
        let first = alike.min_by_key(|op| ops.span[*op].start)?;
        let may_be_frames = ops.kind[first] == OpKind::Upload && could_have_new_frames(phase, &trips, bytes);
        Some(Self { trips, may_be_frames })
    }

    fn fix(&self, phase: &PhaseView) -> Option<Fix> {
        let PhaseView { trace, graph, .. } = *phase;
        let host = &graph.host;
        let mut gone = Vec::new();
        let mut gaps_cut = Vec::new();
        for trip in &self.trips {
            let [down, up] = trip.calls;
            let is_kernel = |call: &HostCallId| graph.kind(*call).launches_kernels();
            let since_kernel = host.earlier(down).take(NEARBY_CALLS).take_while(|call| !is_kernel(call));
            let first = since_kernel.last().unwrap_or(down);
            let next_kernel = host.later(up).take(NEARBY_CALLS).find(is_kernel).unwrap_or(up);
            let waits = Ids::between(down, next_kernel).filter(|call| graph.kind(*call).is_sync());
            gone.extend(waits.chain(trip.calls));
            // Time between a result and a new frame is the program's own, but for a framework's staging of them.
            let staging = nanos((trace.op_shape(trip.up).bytes as i64).saturating_mul(HOST_NANOS_PER_BYTE));
            let is_staging = |call: HostCallId| trace.platform.may_be_python() && host.gap(call).len() <= staging;
            let is_between = |call: HostCallId| !self.may_be_frames && down < call && call <= up;
            let nearby = Ids::between(first, next_kernel.following());
            gaps_cut.extend(nearby.filter(|call| is_between(*call) || is_staging(*call)));
        }
        Some(Fix::new([
            Edit::Calls(CallCut::SELF_TIME | CallCut::WAITS, gone),
            Edit::Calls(CallCut::CPU, gaps_cut),
            Edit::Work(self.copies().map(|op| (op, Duration::ZERO)).collect()),
            Edit::Lags(LagCut::All, self.copies().collect()),
        ]))
    }

    fn confidence(&self, _: &PhaseView) -> Confidence {
        if self.may_be_frames { Confidence::Low } else { Confidence::Medium }
    }

    fn rank_rule(&self) -> RankRule {
        if self.may_be_frames { RankRule::After(&[Code::PageableCopy, Code::SerialCopy]) } else { RankRule::BySaving }
    }

    fn blame(&self, phase: &PhaseView) -> Blame {
        self.copies().filter_map(|op| BlamedSpan::launch_of(phase, op, phase.trace.ops.span[op].len())).collect()
    }

    fn wording(&self, phase: &PhaseView, wording: &mut Wording) {
        let trace = phase.trace;
        let trips = &self.trips;
        let copies: Vec<OpId> = self.copies().collect();
        let bytes: u64 = trace.bytes_of(self.copies());
        let moving: CountAndTime = copies.iter().map(|op| trace.ops.span[*op].len()).collect();
        wording.say(format!(
            "{}, a download of about {} was followed by an upload of the same size, with no kernel between. The \
             copies took {} at {}.",
            words::count(trips.len(), "time"),
            words::bytes(bytes / copies.len() as u64),
            words::time(moving.time),
            words::rate(bytes, moving.time)
        ));
        wording.say(if self.may_be_frames {
            "The saving holds only if it is the same data: a result followed by a new input of that size looks the \
             same."
        } else {
            "The trace holds no addresses, so the saving holds only if it is the same data."
        });
        wording.fact("down and up again", streams(trace, &copies), moving);
        let between = |trip: &Trip| trace.ops.span[trip.up].start - trace.ops.span[trip.down].end;
        let who = threads(trace, trips.iter().map(|trip| phase.graph.host.caller(trip.calls[1])));
        wording.fact("on the host between the two", who, trips.iter().map(between).collect());
        let middle = &trips[trips.len() / 2..];
        if let Some(trip) = middle.iter().rev().max_by_key(|trip| trace.op_shape(trip.up).bytes) {
            let label = format!("{} down", words::bytes(trace.op_shape(trip.down).bytes));
            let back = Mark::of_op(trace.ops.get(trip.up), "and up again");
            wording.show(Mark::on_stream(trace.ops.stream[trip.down], trace.ops.span[trip.down], &label), Some(back));
        }
    }

    fn advice(&self, phase: &PhaseView) -> Vec<Tip> {
        let general = "If it is the same data, keep it on the GPU, and do any step between the two stages there.";
        let pin =
            "If it is other data, pin the host buffers, and wait for each copy before the host touches its buffer.";
        let is_pageable = self.copies().any(|op| phase.trace.op_shape(op).pageable);
        let in_pytorch = "if it is the same data, keep it on the GPU: look for .cpu() or .numpy() before a .cuda(), and keep any \
                          .detach(). DLPack hands a tensor to CuPy or JAX in place, so clone it if either side \
                          writes to it.";
        let in_jax = "if it is the same data, keep it on the GPU: look for np.asarray, device_get or a NumPy function \
                      on a result that goes into the next call.";
        let in_cupy = "if it is the same data, keep it on the GPU: look for .get() or asnumpy before an asarray. \
                       cupyx.scipy has ndimage, signal, fft and sparse.";
        let in_numba = "a NumPy array given to a kernel is copied both ways. Use cuda.to_device once, and \
                        copy_to_host() where the host reads the result.";
        let mut tips = vec![
            Tip::new("keep data on the GPU", general).when(When::Otherwise),
            Tip::of(Software::PyTorch, "keep data on the GPU", in_pytorch),
            Tip::of(Software::Jax, "keep data on the GPU", in_jax),
            Tip::of(Software::CuPy, "keep data on the GPU", in_cupy),
            Tip::of(Software::Numba, "keep data on the GPU", in_numba),
        ];
        if is_pageable {
            tips.push(Tip::note(pin));
        }
        tips
    }
}

impl RoundTrip {
    fn copies(&self) -> impl Iterator<Item = OpId> {
        self.trips.iter().flat_map(|trip| [trip.down, trip.up])
    }
}

/// Whether the host has the time to write a frame of `bytes` between two uploads, or could have made them all before.
fn could_have_new_frames(phase: &PhaseView, trips: &[Trip], bytes: u64) -> bool {
    let host = &phase.graph.host;
    let on_host = |pair: &[Trip]| -> Duration {
        let between = Ids::between(pair[0].calls[1].min(pair[1].calls[1]), pair[0].calls[1].max(pair[1].calls[1]));
        between.take(NEARBY_CALLS).map(|call| host.gap(call.following()).len()).sum()
    };
    let writing = nanos((bytes / FASTEST_WRITE_BYTES_PER_NANO) as i64);
    trips.len() < TOO_MANY_TO_PREPARE || median(trips.windows(2).map(on_host)) > writing
}

/// Pairs each large upload with the latest download of its size that the same thread made since its last kernel.
fn trips(phase: &PhaseView) -> Vec<Trip> {
    let PhaseView { trace, graph, .. } = *phase;
    let large = steady_transfers(phase).filter(|op| trace.op_shape(*op).bytes >= LARGE_BYTES);
    let mut copies: Vec<(HostCallId, OpId)> = large.filter_map(|op| Some((graph.host.launcher[op]?, op))).collect();
    copies.sort_unstable();
    let has_no_kernel = |(from, _): &(HostCallId, OpId), (to, _): &(HostCallId, OpId)| {
        let mut launched = Ids::between(*from, *to).filter_map(|call| graph.host.first_op(call));
        graph.thread(*from) == graph.thread(*to) && !launched.any(|op| trace.ops.kind[op].computes())
    };
    let mut trips = Vec::new();
    for stretch in copies.chunk_by(has_no_kernel) {
        let mut on_host: FxHashMap<u64, Vec<(HostCallId, OpId)>> = FxHashMap::default();
        for &(call, op) in stretch {
            let alike = on_host.entry(trace.op_shape(op).bytes).or_default();
            // An upload that is queued before the download has ended cannot hold its data.
            let had_arrived =
                |(_, down): &mut (HostCallId, OpId)| trace.ops.span[*down].end <= graph.span(call).start + CLOCK_SLACK;
            if trace.ops.kind[op] == OpKind::Download {
                alike.push((call, op));
            } else if let Some((from, down)) = alike.pop_if(had_arrived) {
                trips.push(Trip { down, up: op, calls: [from, call] });
            }
        }
    }
    trips
}
