//! A change to the replay: what a cure takes out of the run.

use super::graph::Graph;
use super::links::Links;
use crate::trace::Nanos;
use std::sync::Arc;

/// What can be taken from a step, or from the gap before it.
#[derive(Clone, Copy)]
pub enum StepCut {
    /// It costs no more than usual.
    Excess = 1,
    /// It costs nothing.
    Own = 2,
    /// It returns without waiting for the GPU, at the cost of a launch.
    Waits = 4,
    Cpu = 8,
    Lock = 16,
    Gil = 32,
    Input = 64,
    /// It costs no more than a launch, however slow its kind usually is.
    Brisk = 128,
}

/// What can be taken from the delay before an operation.
#[derive(Clone, Copy)]
pub enum LagCut {
    /// It is no longer than most.
    Excess = 1,
    All = 2,
}

#[derive(Clone, Default)]
pub struct Fix {
    steps: Vec<u8>,
    lags: Vec<u8>,
    /// Operations that get less work.
    pub work: Vec<(u32, Nanos)>,
    /// Stands in for the recorded dependencies.
    pub links: Option<Arc<Links>>,
}

fn set(marks: &mut Vec<u8>, size: usize, at: usize, mark: u8) {
    if marks.is_empty() {
        *marks = vec![0; size];
    }
    marks[at] |= mark;
}

fn merge(into: &mut Vec<u8>, marks: &[u8]) {
    into.resize(into.len().max(marks.len()), 0);
    into.iter_mut().zip(marks).for_each(|(all, mark)| *all |= mark);
}

impl Fix {
    pub fn cut(&mut self, graph: &Graph, step: usize, cut: StepCut) {
        set(&mut self.steps, graph.own.len(), step, cut as u8);
    }

    pub fn cut_lag(&mut self, graph: &Graph, op: usize, cut: LagCut) {
        set(&mut self.lags, graph.lag.len(), op, cut as u8);
    }

    pub fn cuts(&self, step: usize, cut: StepCut) -> bool {
        self.steps.get(step).is_some_and(|marks| marks & cut as u8 != 0)
    }

    pub fn cuts_lag(&self, op: usize, cut: LagCut) -> bool {
        self.lags.get(op).is_some_and(|marks| marks & cut as u8 != 0)
    }

    /// The fix explains some of the long delays before operations.
    pub fn trims_lags(&self) -> bool {
        self.lags.iter().any(|marks| marks & LagCut::Excess as u8 != 0)
    }

    /// Several fixes made together.
    pub fn all<'a>(fixes: impl IntoIterator<Item = &'a Fix>) -> Fix {
        let mut all = Fix::default();
        for fix in fixes {
            merge(&mut all.steps, &fix.steps);
            merge(&mut all.lags, &fix.lags);
            all.work.extend(&fix.work);
            all.links = all.links.or_else(|| fix.links.clone());
        }
        all
    }
}
