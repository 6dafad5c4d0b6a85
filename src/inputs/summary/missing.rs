//! The tables that a paste lacks, and why each matters.

use super::Summary;
use crate::catalog::Software;
use crate::trace::SummaryKind;

pub fn tables(summary: &Summary) -> Vec<String> {
    let trace = summary.trace;
    let table_totals = &summary.trace.table_totals;
    let lacks = |kind| table_totals.of(kind).is_none();
    let mut lines = Vec::new();
    if summary.is_pytorchs() {
        if summary.gpu.is_none() && summary.tables.operator_work.is_empty() {
            lines.push("The table has no GPU time: either nothing ran there, or ProfilerActivity.CUDA was not given.");
        }
        return lines.into_iter().map(String::from).collect();
    }
    // An engine's layers are all that its log has to give.
    if !lacks(SummaryKind::OperatorWork) {
        return Vec::new();
    }
    if table_totals.is_cut(SummaryKind::Kernel) {
        lines.push("The top of the GPU table is cut off, so it gives no total, and the costliest kernels are unknown.");
    } else if summary.hides_graphs {
        lines.push("The kernels inside the CUDA graphs are not in the table, so it does not show what the GPU needs.");
    } else if summary.kernels.is_none() {
        lines.push("The table of kernels is missing, and with it how much of the time the GPU needs.");
    } else if lacks(SummaryKind::Copy)
        && trace.ops.is_empty()
        && (summary.calls.is_empty() || summary.of_kind(|kind| kind.is_copy()).count() > 0)
    {
        lines.push("The table of copies is missing, so they are not in that sum.");
    }
    if table_totals.is_cut(SummaryKind::Call) {
        lines.push("The top of the API table is cut off, so it gives no total, and the costliest calls are unknown.");
    } else if lacks(SummaryKind::Call) && !(trace.platform.uses(Software::OpenAcc) && trace.platform.profiler.is_none())
    {
        lines.push(
            "The API table is missing. Start-up, launches, and calls that create, destroy, allocate or free show only \
             there, so this paste cannot clear them.",
        );
    }
    lines.into_iter().map(String::from).collect()
}
