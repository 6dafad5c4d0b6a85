//! Copies take longer than the kernels, in an input that cannot show why.

use crate::catalog::Software;
use crate::causes::{Cause, CauseFlags, ManualPage, Recurrence, Tip, caveat, hints};

pub const CAUSE: Cause = Cause {
    code: "copy-bound",
    phase: Recurrence::Steady,
    flags: CauseFlags::SLOWS_COPIES,
    detect: |run| {
        hints::copy_bound_inference(run).or_else(|| hints::copy_bound(run)).or_else(|| hints::copies_in_log(run))
    },
    page: ManualPage {
        title: "Copies take longer than the kernels",
        what: "The link between the host and the GPU is tens of times slower than the GPU's own memory. A program that \
               does little with each byte that it sends spends its time on the link, and faster kernels change little.",
        recognised: "Only from a summary, trtexec's times or a log, in which uploads and downloads outweigh the rest of \
                     the GPU's work. A trace names the reason instead: pageable-copy, round-trip, serial-copy or \
                     small-copies.",
        cure: "Keep data on the GPU between stages, send the smallest type that holds your values, and fetch only the \
               result. Copy what is left from pinned memory, and wait for each copy before the host reads or refills \
               its buffer.",
        language: "python",
        before: "frame = torch.from_numpy(image).float().cuda()\nmask = model(frame).cpu().argmax(1)",
        after: "frame = torch.from_numpy(image).cuda().float()   # 8-bit pixels: a quarter of the bytes\n\
                mask = model(frame).argmax(1).cpu()",
    },
};

pub const FEWER_BYTES: &str = "Move fewer bytes: keep data on the GPU between stages, send the smallest type that \
                               holds your values and convert it there, and fetch only the result.";
pub const IN_AN_ENGINE: &str = "Give the engine 8-bit or FP16 inputs if those hold your values, and write them in that \
                                type. Build the last step, such as the argmax or NMS, into it.";

pub fn copy_bound_tips() -> Vec<Tip> {
    vec![
        Tip::new(FEWER_BYTES),
        Tip::new("Copy the rest from buffers made once with cudaMallocHost.").with(caveat::PINNED),
        Tip::of(
            Software::OpenAcc,
            "put one data region around the whole loop, and mark the arrays inside it as present.",
        )
        .with(caveat::HOST_UPDATES),
        Tip::of(Software::OpenMp, "put one target data region around the whole loop.").with(caveat::HOST_UPDATES),
        Tip::of(Software::TensorRt, "build the last step, such as the argmax or NMS, into the engine."),
    ]
}
