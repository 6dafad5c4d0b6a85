//! The GPU's work in the steady state, sorted into kinds: launches of one kernel with one grid on one GPU.

mod chains;
mod crowding;
mod families;
mod fill;

pub use chains::{KernelChain, Members, chains, is_large};
pub use crowding::room_beside_others;
pub use families::{FamilyEntry, families};
pub use fill::Fill;

use crate::base::{Column, CountAndTime, Duration, Span, micros};
use crate::catalog::{Family, KernelClass, KernelFlags, Precision};
use crate::inputs::{Tables, WorkKind};
use crate::timeline::{DependencyGraph, GroupId};
use crate::trace::{GpuId, Name, OpId, OpKind, Shape, ShapeId, SummaryKind, Trace};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What a kernel takes to start and to end, however little it does.
const MIN_KERNEL: Duration = micros(3);
const MIN_KERNEL_ON_A_JETSON: Duration = micros(8);

#[derive(Clone, Copy)]
pub struct KernelGroup {
    pub name: Name,
    pub class: KernelClass,
    pub is_kernel: bool,
    /// A summary gives neither.
    pub shape: Shape,
    pub gpu: Option<GpuId>,
    pub sum: CountAndTime,
}

pub struct KernelGroups {
    pub list: Column<GroupId, KernelGroup>,
    /// `None` outside the steady state.
    pub of_op: Arc<Column<OpId, Option<GroupId>>>,
    pub least_kernel: Duration,
    /// The time of the rows that a pasted summary leaves out.
    unlisted: Duration,
}

fn class_of(trace: &Trace, name: Name, kind: WorkKind) -> KernelClass {
    let family = match kind {
        WorkKind::Kernel => return KernelClass::of(trace.recorded(name)),
        WorkKind::Copy | WorkKind::Memset => Family::Copy,
        WorkKind::Graph => Family::Graph,
        WorkKind::Dla => Family::Dla,
    };
    KernelClass { family, ..KernelClass::default() }
}

impl KernelGroups {
    /// A pasted summary's rows are kinds as they stand, unless its costliest are missing.
    pub fn new(graph: &DependencyGraph, tables: &Tables, window: Span) -> Self {
        let trace = graph.trace;
        let unseen = |name: Name, kind: WorkKind| KernelGroup {
            name,
            class: class_of(trace, name, kind),
            is_kernel: kind == WorkKind::Kernel,
            shape: Shape::default(),
            gpu: None,
            sum: CountAndTime::default(),
        };
        let mut list: Column<GroupId, KernelGroup> = Column::new();
        if trace.ops.is_empty() && !trace.table_totals.is_cut(SummaryKind::Kernel) {
            list.extend(
                tables.ops.iter().filter_map(|row| Some(KernelGroup { sum: row.sum(), ..unseen(row.name, row.kind?) })),
            );
        }
        let mut by_name: FxHashMap<Name, KernelGroup> = FxHashMap::default();
        let mut ids: FxHashMap<(Name, Option<ShapeId>, GpuId), GroupId> = FxHashMap::default();
        let mut of_op = Column::with_capacity(trace.ops.len());
        for (op, at) in trace.ops.iter().zip(trace.ops.ids()) {
            // A kernel's time includes the migrations inside it.
            if !window.contains(op.span.middle()) || op.kind == OpKind::Migration {
                of_op.push(None);
                continue;
            }
            let shape = Some(op.shape).filter(|_| op.kind == OpKind::Kernel);
            let gpu = trace.streams[op.stream].gpu;
            let id = *ids.entry((op.name, shape, gpu)).or_insert_with(|| {
                let kind = *by_name.entry(op.name).or_insert_with(|| unseen(op.name, op.kind.into()));
                let shape = shape.map(|shape| trace.shapes[shape]).unwrap_or_default();
                let mut class = kind.class;
                // A framework copies or clears a tensor before an operator that works in place.
                if matches!(op.kind, OpKind::DeviceCopy | OpKind::Memset) {
                    class.flags |= KernelFlags::JOINABLE;
                }
                list.push_and_get_key(KernelGroup { class, shape, gpu: Some(gpu), ..kind })
            });
            list[id].sum.add(op.span.len() - graph.collectives.waited(at));
            of_op.push(Some(id));
        }
        let least_kernel = if trace.platform.is_jetson() { MIN_KERNEL_ON_A_JETSON } else { MIN_KERNEL };
        let table_totals = [SummaryKind::Kernel, SummaryKind::Copy].map(|kind| trace.table_totals.time_of(kind));
        let pasted: Duration = table_totals.into_iter().flatten().filter(|_| trace.ops.is_empty()).sum();
        let unlisted = (pasted - list.iter().map(|kind| kind.sum.time).sum()).or_zero();
        Self { list, of_op: Arc::new(of_op), least_kernel, unlisted }
    }

    pub fn of(&self, op: OpId) -> Option<&KernelGroup> {
        Some(&self.list[self.of_op[op]?])
    }

    /// The summed time of the kinds that pass.
    pub fn time(&self, is_wanted: impl Fn(&KernelGroup) -> bool) -> Duration {
        self.list.iter().filter(|kind| is_wanted(kind)).map(|kind| kind.sum.time).sum()
    }

    /// Most convolutions run in plain FP32. Those kernels want NCHW, where the ones for tensor cores want NHWC.
    pub fn convolve_in_fp32(&self) -> bool {
        let convolves = |kind: &KernelGroup| kind.class.family == Family::Convolution;
        2 * self.time(|kind| convolves(kind) && kind.class.precision == Some(Precision::Fp32)) > self.time(convolves)
    }

    pub fn total(&self) -> Duration {
        self.time(|_| true) + self.unlisted
    }
}
