//! Time on a trace's one clock.

/// A moment or a length, in nanoseconds. Readers convert to it once, at the edge.
pub type Nanos = i64;

pub const MICRO: Nanos = 1_000;
pub const MILLI: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
pub const DAY: Nanos = 86_400 * SECOND;

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

pub fn from_seconds(seconds: f64) -> Nanos {
    (seconds * SECOND as f64).round() as Nanos
}

/// `part / whole`, or 0 when there is no whole.
pub fn ratio(part: Nanos, whole: Nanos) -> f64 {
    if whole > 0 { part as f64 / whole as f64 } else { 0.0 }
}

pub fn scaled(time: Nanos, factor: f64) -> Nanos {
    (time as f64 * factor) as Nanos
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    pub fn new(start: Nanos, end: Nanos) -> Self {
        Self { start, end }
    }

    pub fn len(self) -> Nanos {
        self.end.saturating_sub(self.start).max(0)
    }

    pub fn clip(self, to: Span) -> Span {
        Span::new(self.start.max(to.start), self.end.min(to.end))
    }

    pub fn overlap(self, other: Span) -> Nanos {
        self.clip(other).len()
    }

    pub fn touches(self, other: Span) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn contains(self, time: Nanos) -> bool {
        self.start <= time && time <= self.end
    }

    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    pub fn shifted(self, by: Nanos) -> Span {
        Span::new(self.start.saturating_add(by), self.end.saturating_add(by))
    }
}

/// The time covered by any of some spans, as sorted spans that do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Cover {
    spans: Vec<Span>,
    /// The length of all spans up to and including each.
    running: Vec<Nanos>,
}

impl FromIterator<Span> for Cover {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.len() > 0).collect();
        // The stable sort merges the already sorted runs that streams and threads come in.
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        spans.shrink_to_fit();
        let running = spans.iter().scan(0, |sum: &mut Nanos, span| {
            *sum += span.len();
            Some(*sum)
        });
        Self { running: running.collect(), spans }
    }
}

impl Cover {
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn total(&self) -> Nanos {
        self.running.last().copied().unwrap_or(0)
    }

    /// How much of `span` is covered.
    pub fn within(&self, span: Span) -> Nanos {
        if span.len() == 0 { 0 } else { self.before(span.end) - self.before(span.start) }
    }

    /// How much time both covers hold.
    pub fn shared_with(&self, other: &Cover) -> Nanos {
        self.spans.iter().map(|span| other.within(*span)).sum()
    }

    /// The stretches of `span` that are not covered.
    pub fn holes(&self, span: Span) -> impl Iterator<Item = Span> {
        let inside = &self.spans[self.spans.partition_point(|s| s.end <= span.start)..];
        let inside = &inside[..inside.partition_point(|s| s.start < span.end)];
        let starts = std::iter::once(span.start).chain(inside.iter().map(|s| s.end));
        let ends = inside.iter().map(|s| s.start).chain(std::iter::once(span.end));
        starts.zip(ends).map(|(start, end)| Span::new(start, end)).filter(|hole| hole.len() > 0)
    }

    fn before(&self, time: Nanos) -> Nanos {
        match self.spans.partition_point(|span| span.start < time).checked_sub(1) {
            Some(last) => self.running[last] - (self.spans[last].end - time).max(0),
            None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cover_counts_overlapping_time_once() {
        let cover: Cover = [Span::new(20, 30), Span::new(0, 10), Span::new(5, 12)].into_iter().collect();
        assert_eq!(cover.total(), 22);
        assert_eq!(cover.within(Span::new(8, 25)), 9);
        assert_eq!(cover.holes(Span::new(8, 35)).collect::<Vec<_>>(), [Span::new(12, 20), Span::new(30, 35)]);
    }
}
