//! Kernels are too short to hide the cost of launching them. With many threads it may be `launch-contention`.

use crate::base::{CountAndTime, Id, Span, median, ratio, words};
use crate::catalog::Software;
use crate::causes::{
    Bursts, Cause, CauseFlags, Confidence, Detect, Evidence, GRAPH_TIPS, Instance, ManualPage, Mark, Price, Recurrence,
    Tip, When, Wording, capital, caveat, detect, hints, how_often, is_scalar_read_back, steady_transfers,
};
use crate::inputs::Analysis;
use crate::locate::BlamedSpans;

pub const CAUSE: Cause = Cause {
    code: "launch-bound",
    phase: Recurrence::Steady,
    flags: CauseFlags::GENERAL.union(CauseFlags::TRACING_ADDS),
    detect: |run| detect::<LaunchBound>(run).or_else(|| hints::slow_enqueue(run)).or_else(|| hints::short_kernels(run)),
    page: ManualPage {
        title: "Your kernels are too short to hide their launches",
        what: "Each launch costs the host several microseconds, and a framework adds tens more. When kernels are shorter \
               than that, the GPU finishes each before the next arrives, and a faster GPU changes nothing.",
        recognised: "Bursts of launches that find their stream empty. The replay turns each burst into a CUDA graph: \
                     after its first launch, the calls, the short gaps between them and the short start delays go. \
                     Tracing makes launches slower, so check a close case with --unprofiled. From a summary or trtexec's times: \
                     launching takes as long as computing.",
        cure: "Capture the sequence in a CUDA graph and replay it, fuse the kernels, or give each more work with a \
               larger batch. A graph repeats the addresses and arguments that it captured, and runs no host code, so \
               copy each input into the same buffer, and each output out of it. In training, a larger batch changes \
               the results.",
        language: "cpp",
        before: "for (auto& request : requests) {\n    \
                 upload(request, input, stream);\n    \
                 for (auto& layer : layers) layer.launch(stream);\n    \
                 download(output, request, stream);\n\
                 }",
        after: "cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);   // not the default stream\n\
                for (auto& layer : layers) layer.launch(stream);                    // recorded, not run\n\
                cudaStreamEndCapture(stream, &graph);\n\
                cudaGraphInstantiate(&exec, graph, nullptr, nullptr, 0);\n\
                for (auto& request : requests) {\n    \
                upload(request, input, stream);   // always the buffer that was captured\n    \
                cudaGraphLaunch(exec, stream);\n    \
                download(output, request, stream);\n\
                }",
    },
};

/// The example shows at most this many launches in a row, sought among this many from mid-run.
const EXAMPLE_LAUNCHES: usize = 12;
const EXAMPLES_TRIED: usize = 100;

struct LaunchBound(Bursts);

impl Detect for LaunchBound {
    fn detect(run: &Analysis) -> Option<Self> {
        if !run.is_replayable() {
            return None;
        }
        let bursts = Bursts::detect(run)?;
        if bursts.contended.is_some() { None } else { Some(Self(bursts)) }
    }
}

impl Evidence for LaunchBound {
    fn price(&self, run: &Analysis) -> Price {
        Price::Replay(self.0.fix(run))
    }

    fn confidence(&self, _: &Analysis) -> Confidence {
        Confidence::High
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        self.0.blamed(run)
    }

    fn wording(&self, run: &Analysis) -> Wording {
        bursts_wording(run, &self.0)
    }

    fn tips(&self, run: &Analysis) -> Vec<Tip> {
        if read_backs_in_the_way(run).is_some() {
            return vec![
                Tip::new(
                    "First keep the values that the loop reads back on the GPU, and fetch them together once an \
                     iteration. Then fuse the kernels, use a larger inference batch, or capture what lies between two \
                     read-backs in a CUDA graph.",
                )
                .with(caveat::GRAPH),
                Tip::of(
                    Software::PyTorch,
                    "torch.cuda.set_sync_debug_mode(1) finds each .item() and `if tensor`. Once they are out of the \
                     step, use torch.compile(model, mode=\"reduce-overhead\"). Clone any output that you keep.",
                )
                .with(caveat::TORCH_COMPILE)
                .when(When::MayCompile),
                Tip::of(Software::PyTorch, "look for each .item() and `if tensor` in the step.")
                    .unless(When::MayCompile),
            ];
        }
        let general = "Capture each iteration's launches in a CUDA graph and replay it, or fuse the kernels, or use a \
                       larger inference batch.";
        [Tip::new(general).with(caveat::GRAPH)].into_iter().chain(GRAPH_TIPS).collect()
    }
}

/// How many scalars the loop reads back, if most iterations read more than their result.
fn read_backs_in_the_way(run: &Analysis) -> Option<usize> {
    let iterations = run.iterations.as_ref()?;
    let mut counts = vec![0; iterations.list.len()];
    for op in steady_transfers(run).filter(|op| is_scalar_read_back(run.trace, *op)) {
        counts[iterations.number_at(run.trace.ops.span[op].start)] += 1;
    }
    if median(counts.iter().copied()) > 1 { Some(counts.iter().sum()) } else { None }
}

fn bursts_wording(run: &Analysis, bursts: &Bursts) -> Wording {
    let trace = run.trace;
    let launches = &bursts.launches;
    let mut wording = Wording::default();
    let between = CountAndTime { time: bursts.gaps, ..launches.total };
    wording.say(format!(
        "A typical kernel runs for {}, but issuing one takes {} in the call and {} of host code. {} made \
             {} like that.",
        words::time(bursts.kernel_time(run)),
        words::time(bursts.usual(run, |call_id, _| run.graph.self_time(call_id))),
        words::time(bursts.usual(run, |call_id, _| run.graph.host.gap(call_id).len())),
        capital(&launches.who(trace)),
        how_often(
            run,
            launches.calls().filter(|call_id| run.graph.kind(*call_id).launches_kernels()).count(),
            "launch"
        )
    ));
    if let Some(count) = read_backs_in_the_way(run) {
        let read_backs = how_often(run, count, "read-back");
        wording.say(format!(
            "The loop also makes {read_backs} of a few bytes, such as .item(), which a CUDA graph cannot hold."
        ));
    }
    launches.tabulate(trace, &mut wording, str::to_owned);
    wording.fact("host code between launches", launches.who(trace), between);
    if let Some(burst) = example(run, &launches.list) {
        let span = span_of(run, burst);
        let kernels = burst.iter().filter(|call| run.graph.host.first_op(call.call).is_some()).count();
        wording.show(
            Mark::on_thread(burst[0].thread, span, &format!("issuing {}", words::count(kernels, "kernel"))),
            None,
        );
    }
    wording
}

/// A long row of launches from mid-run, around which the GPU is idler than around most.
fn example<'l>(run: &Analysis, all: &'l [Instance]) -> Option<&'l [Instance]> {
    let middle = all.len() / 6..all.len() - all.len() / 6;
    let stride = middle.len() / EXAMPLES_TRIED + 1;
    let mut tried: Vec<&[Instance]> = middle.step_by(stride).map(|from| in_a_row(&all[from..])).collect();
    let longest = tried.iter().map(|burst| burst.len()).max()?;
    tried.retain(|burst| 2 * burst.len() >= longest);
    let busy = |burst: &[Instance]| {
        let span = span_of(run, burst);
        let around = span.widened(span.len());
        ratio(run.worked(around), around.len())
    };
    tried.sort_by(|a, b| busy(a).total_cmp(&busy(b)));
    Some(tried[tried.len() / 6])
}

fn span_of(run: &Analysis, burst: &[Instance]) -> Span {
    run.graph.span(burst[0].call).hull(run.graph.span(burst[burst.len() - 1].call))
}

/// The first few launches, as far as no other step comes between them.
fn in_a_row(launches: &[Instance]) -> &[Instance] {
    let few = &launches[..launches.len().min(EXAMPLE_LAUNCHES)];
    few.chunk_by(|a, b| a.call.following() == b.call).next().unwrap_or_default()
}
