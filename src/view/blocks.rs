//! The bars of a timeline, and how those too small to see are merged.

use super::findable::Findable;
use crate::base::{Duration, Span, nanos, ratio};
use crate::timeline::HostCallId;
use crate::trace::{Name, OpId, RangeId, ThreadId};

/// What a bar stands for, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Kernel,
    Copy,
    Dla,
    Launch,
    Sync,
    Heavy,
    Stall,
    Input,
    Host,
    Range,
    Load,
    SlowKernel,
    Collective,
    OtherRank,
    Clock,
    Heat,
}

/// Each class with its label and its colour on a light page, in the order of the enum. The colours are Okabe and Ito's
/// palette, with greys and three of Tol's: they stay apart under every common colour blindness.
const LOOKS: [(Class, &str, u32); 16] = [
    (Class::Kernel, "kernel", 0x0072b2),
    (Class::Copy, "copy", 0x56b4e9),
    (Class::Dla, "DLA", 0xcc79a7),
    (Class::Launch, "CUDA call", 0x4d4d4d),
    (Class::Sync, "waits for GPU", 0xd0d0d0),
    (Class::Heavy, "allocate, load", 0xe69f00),
    (Class::Stall, "blocked", 0xc03a00),
    (Class::Input, "waits for input", 0xf0e442),
    (Class::Host, "host code", 0x009e73),
    (Class::Range, "range", 0x9a8fbf),
    (Class::Load, "load", 0x0072b2),
    (Class::SlowKernel, "kernel to speed up", 0x882255),
    (Class::Collective, "collective", 0x332288),
    (Class::OtherRank, "waits for a rank", 0xffaabb),
    (Class::Clock, "clock", 0x0072b2),
    (Class::Heat, "heat", 0xc03a00),
];

impl Class {
    pub fn all() -> [Class; LOOKS.len()] {
        LOOKS.map(|(class, ..)| class)
    }

    pub fn label(self) -> &'static str {
        LOOKS[self as usize].1
    }

    pub fn colour(self) -> [u8; 3] {
        channels(LOOKS[self as usize].2)
    }

    /// The colour for a dark page, on which the darkest colours would be lost and the palest would glare.
    pub fn colour_on_dark(self) -> [u8; 3] {
        match self {
            Self::Kernel | Self::Load | Self::Clock => channels(0x1f86c9),
            Self::Copy => channels(0x9ad4f5),
            Self::Launch => channels(0xc4c4c4),
            Self::Sync => channels(0x565b63),
            Self::Stall | Self::Heat => channels(0xf2622a),
            Self::SlowKernel => channels(0xc4407f),
            Self::Collective => channels(0x6f5fe0),
            other => other.colour(),
        }
    }

    /// The colours as CSS writes them: for a light page, then for a dark one.
    pub fn css_colours(self) -> [String; 2] {
        [self.colour(), self.colour_on_dark()].map(|[red, green, blue]| format!("#{red:02x}{green:02x}{blue:02x}"))
    }

    /// Whether a block's height is a reading of the board.
    pub fn is_reading(self) -> bool {
        matches!(self, Self::Load | Self::Clock | Self::Heat)
    }
}

fn channels(hex: u32) -> [u8; 3] {
    [(hex >> 16) as u8, (hex >> 8) as u8, hex as u8]
}

/// The one event that a block stands for.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Call(HostCallId),
    GapBefore(HostCallId),
    Op(OpId),
    Range(RangeId),
    /// The time between two samples of a thread.
    Running(ThreadId),
}

/// One bar of a timeline: an event, or several short ones merged.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub span: Span,
    pub class: Class,
    pub name: Option<Name>,
    /// How many events the block stands for.
    pub count: u32,
    /// The share of the span that the events fill.
    pub fill: f32,
    pub subject: Option<Subject>,
}

impl Block {
    pub fn new(span: Span, class: Class, name: Option<Name>) -> Self {
        Self { span, class, name, count: 1, fill: 1.0, subject: None }
    }

    pub fn of(self, subject: Subject) -> Self {
        Self { subject: Some(subject), ..self }
    }
}

/// The short blocks in one slice of the window: their time by class, how many begin there, and the first that does.
#[derive(Clone, Copy, Default)]
struct Bin {
    time: [Duration; LOOKS.len()],
    count: u32,
    first: Option<Block>,
}

/// Collects a lane's blocks. Those shorter than one slice of the window are summed by slice.
pub struct Merger<'f> {
    pub window: Span,
    pub slices: Option<usize>,
    slice: Duration,
    /// How many threads or streams share the lane. With several, every block is summed.
    sources: usize,
    whole: Vec<Block>,
    bins: Vec<Bin>,
    /// The bin that the last block began in, and its slice. The next mostly begins there too.
    latest: (usize, Span),
    findable: Option<&'f mut Findable>,
}

impl<'f> Merger<'f> {
    /// With no `slices`, nothing is merged. Every block is shown to `findable` before it is merged.
    pub fn new(window: Span, slices: Option<usize>, sources: usize, findable: Option<&'f mut Findable>) -> Self {
        let slice = slices.map_or(Duration::ZERO, |slices| window.len().per(slices) + nanos(1));
        let bins = vec![Bin::default(); slices.map_or(0, |slices| slices + 1)];
        Self { window, slices, slice, sources, whole: Vec::new(), bins, latest: (0, Span::default()), findable }
    }

    #[inline]
    pub fn add(&mut self, block: Block) {
        if !block.span.touches(self.window) {
            return;
        }
        if let Some(findable) = &mut self.findable {
            findable.add(block);
        }
        if self.bins.is_empty() || block.span.len() >= self.slice && self.sources == 1 {
            return self.whole.push(block);
        }
        let span = block.span.clip(self.window);
        if !(self.latest.1.start..self.latest.1.end).contains(&span.start) {
            let first = (span.start - self.window.start).nanos() / self.slice.nanos();
            self.latest = (first as usize, Span::lasting(self.window.start + first * self.slice, self.slice));
        }
        let (first, mut slice) = self.latest;
        for bin in &mut self.bins[first..] {
            bin.time[block.class as usize] += span.overlap(slice).max(nanos(1));
            if slice.start <= span.start {
                bin.count += 1;
                bin.first.get_or_insert(block);
            }
            if slice.end >= span.end {
                break;
            }
            slice = slice.shifted(self.slice);
        }
    }

    /// The blocks in the order to draw them: summed ones, whole ones, then stalls, so that no stall is hidden.
    pub fn finish(self) -> Vec<Block> {
        let summed = self.bins.iter().zip(0..).filter_map(|(bin, index): (&Bin, i64)| {
            let time: Duration = bin.time.into_iter().sum();
            let is_lone = |bin: &Bin| bin.count == 1 && self.sources == 1;
            // A slice that holds only the end of a lone block has been drawn with it.
            let ends_lone_block = bin.count == 0 && index > 0 && is_lone(&self.bins[index as usize - 1]);
            if is_lone(bin) || ends_lone_block || !time.is_positive() {
                return bin.first;
            }
            // However short, a stall colours its slice.
            let has_stall = bin.time[Class::Stall as usize].is_positive();
            let longest = Class::all().into_iter().max_by_key(|class| bin.time[*class as usize])?;
            let class = if has_stall { Class::Stall } else { longest };
            let fill = if has_stall { 1.0 } else { ratio(time, self.slice).min(1.0) as f32 };
            let span = Span::lasting(self.window.start + index * self.slice, self.slice);
            Some(Block { count: bin.count.max(2), fill, ..Block::new(span, class, None) })
        });
        let mut blocks: Vec<Block> = summed.chain(self.whole).collect();
        blocks.sort_by_key(|block| block.class == Class::Stall);
        blocks
    }
}

#[cfg(test)]
mod tests {
    use super::{Block, Class, Merger};
    use crate::base::{Instant, Span};

    #[test]
    fn a_short_stall_survives_merging() {
        let mut merger = Merger::new(Span::from_nanos(0, 1_000_000), Some(10), 1, None);
        for start in (0..1_000_000).step_by(100) {
            let class = if start == 555_500 { Class::Stall } else { Class::Launch };
            merger.add(Block::new(Span::from_nanos(start, start + 90), class, None));
        }
        let blocks = merger.finish();
        let stalls: Vec<_> = blocks.iter().filter(|block| block.class == Class::Stall).collect();
        assert_eq!((blocks.len(), stalls.len()), (10, 1));
        assert!(stalls[0].span.contains(Instant::from_nanos(555_500)));
    }
}
