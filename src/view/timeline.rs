//! The page's zoomable timeline as data, within a size that holds for any trace.

use super::blocks::{Block, Class};
use super::lanes::Lane;
use super::scene::Scene;
use crate::causes::Example;
use crate::trace::{Id, Instant, Name, Span, Trace};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

const MOST_LANES: usize = 48;
/// At about 25 bytes a block, the recorded and the predicted view take 3 MB each at most.
const MOST_BLOCKS: usize = 110_000;
/// Kept in full around each finding's example when the rest is merged.
const MOST_EVIDENCE_BLOCKS: usize = 3_000;
const MOST_NAME_BYTES: usize = 250_000;

/// Times are nanoseconds on the trace's clock.
#[derive(Serialize)]
pub struct Timeline {
    title: String,
    span: [i64; 2],
    /// Each class's label and colour.
    classes: Vec<(&'static str, String)>,
    names: Vec<String>,
    lanes: Vec<String>,
    /// For each lane, six numbers for each block: its start after the one before, length, class and percent filled
    /// (class + 16 × percent), name, count, and step. A name or step of 0 is none; others are one more than the index.
    recorded: Vec<Vec<i64>>,
    predicted: Option<Vec<Vec<i64>>>,
    is_merged: bool,
    /// One for each finding.
    evidence: Vec<Option<Evidence>>,
}

#[derive(Serialize)]
struct Evidence {
    window: [i64; 2],
    /// Where that window starts in the prediction.
    predicted_start: Option<i64>,
    /// The lane, start, end and label of the stall, then of its blocker.
    marks: Vec<(usize, i64, i64, String)>,
}

impl Scene<'_> {
    /// `views` is how many timelines share the page's budget. `None` if the input has no events.
    pub fn timeline(&self, title: &str, views: usize) -> Option<Timeline> {
        let (trace, whole) = (self.run.trace, self.run.run);
        let tracks = self.tracks_in(whole);
        // A step may bring a pause with it.
        let events = tracks.iter().map(|(_, events)| events).sum::<usize>() + self.run.pauses.list.len();
        let examples = || self.diagnosis.examples.iter().map(Option::as_ref);
        let marks = || examples().flatten().flat_map(Example::marks);
        let wanted: Vec<_> = marks().map(|mark| self.track_of(mark.place, mark.span)).collect();
        let lanes = self.lanes(tracks, &wanted, MOST_LANES);
        if lanes.is_empty() {
            return None;
        }
        let budget = MOST_BLOCKS / views;
        let slices = if events > budget { Some((budget / (3 * lanes.len())).min(4000)) } else { None };
        let mut details: Vec<Span> = Vec::new();
        if slices.is_some() {
            details.extend(examples().flatten().map(|example| self.close_up(Some(example))));
        }

        let fill = |predicted: bool| -> Vec<Vec<Block>> {
            let one = |lane: &Lane| {
                self.with_details(
                    lane,
                    self.blocks(lane, whole, slices, predicted),
                    if predicted { &[] } else { &details },
                    lanes.len() * views,
                )
            };
            lanes.par_iter().with_max_len(1).map(one).collect()
        };
        let (recorded, predicted) =
            rayon::join(|| fill(false), || if self.has_prediction() { Some(fill(true)) } else { None });
        let mut names = NameList { trace, texts: Vec::new(), ids: FxHashMap::default(), bytes: 0 };
        let mut pack = |lanes: Vec<Vec<Block>>| lanes.into_iter().map(|blocks| names.pack(blocks)).collect::<Vec<_>>();
        let (recorded, predicted) = (pack(recorded), predicted.map(&mut pack));
        let evidence = examples().map(|example| {
            let (example, window) = (example?, self.close_up(example));
            let marks = example.marks().filter_map(|mark| {
                let lane = self.lane_of(mark, &lanes)?;
                Some((lane, mark.span.start.nanos(), mark.span.end.nanos(), mark.label.clone()))
            });
            let predicted_start = predicted
                .as_ref()
                .and_then(|_| self.predicted_stretch(window, example))
                .map(|stretch| stretch.start.nanos());
            Some(Evidence {
                window: [window.start.nanos(), window.end.nanos()],
                predicted_start,
                marks: marks.collect(),
            })
        });
        Some(Timeline {
            title: title.to_owned(),
            span: [whole.start.nanos(), whole.end.nanos()],
            classes: Class::ALL
                .iter()
                .map(|class| {
                    (class.label(), format!("rgb({},{},{})", class.colour()[0], class.colour()[1], class.colour()[2]))
                })
                .collect(),
            evidence: evidence.collect(),
            lanes: lanes.into_iter().map(|lane| lane.label).collect(),
            names: names.texts,
            is_merged: slices.is_some(),
            recorded,
            predicted,
        })
    }

    /// Puts the events themselves in place of the merged blocks in each of `details`.
    fn with_details(&self, lane: &Lane, mut blocks: Vec<Block>, details: &[Span], lanes: usize) -> Vec<Block> {
        let most = (MOST_EVIDENCE_BLOCKS / lanes).max(60);
        for &window in details {
            let mut detail = self.blocks(lane, window, None, false);
            if detail.len() > most {
                detail = self.blocks(lane, window, Some(most / 2), false);
            }
            let mut outside = Vec::with_capacity(blocks.len() + detail.len());
            for block in blocks {
                if !block.span.touches(window) {
                    outside.push(block);
                } else if block.count > 1 {
                    let before = Span::new(block.span.start, block.span.end.min(window.start));
                    let after = Span::new(block.span.start.max(window.end), block.span.end);
                    let pieces = [before, after].into_iter().filter(|piece| !piece.is_empty());
                    outside.extend(pieces.map(|span| Block { span, ..block }));
                }
            }
            blocks = outside;
            blocks.extend(detail);
        }
        blocks
    }
}

struct NameList<'t> {
    trace: &'t Trace,
    texts: Vec<String>,
    ids: FxHashMap<Name, i64>,
    bytes: usize,
}

impl NameList<'_> {
    fn id(&mut self, name: Name) -> i64 {
        *self.ids.entry(name).or_insert_with(|| {
            if self.bytes > MOST_NAME_BYTES {
                return 0;
            }
            self.texts.push(self.trace.short(name));
            self.bytes += self.texts[self.texts.len() - 1].len();
            self.texts.len() as i64
        })
    }

    fn pack(&mut self, mut blocks: Vec<Block>) -> Vec<i64> {
        blocks.sort_by_key(|block| (block.span.start, std::cmp::Reverse(block.span.end)));
        let mut last = Instant::ZERO;
        let numbers = |block: Block| {
            let look = block.class as i64 + 16 * (100.0 * block.fill) as i64;
            let after = block.span.start - std::mem::replace(&mut last, block.span.start);
            [
                after.nanos(),
                block.span.len().nanos(),
                look,
                block.name.map_or(0, |name| self.id(name)),
                block.count.into(),
                block.step.map_or(0, |step| step.index() as i64 + 1),
            ]
        };
        blocks.into_iter().flat_map(numbers).collect()
    }
}
