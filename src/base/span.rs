//! Stretches of time, and the time that many of them cover.

use super::{Duration, Instant};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: Instant,
    pub end: Instant,
}

impl Span {
    pub fn new(start: Instant, end: Instant) -> Self {
        Self { start, end }
    }

    pub fn from_nanos(start: i64, end: i64) -> Self {
        Self::new(Instant::from_nanos(start), Instant::from_nanos(end))
    }

    pub fn lasting(start: Instant, length: Duration) -> Self {
        Self::new(start, start + length)
    }

    /// A moment, as a span of no length.
    pub fn at(time: Instant) -> Self {
        Self::new(time, time)
    }

    /// The span's length, or zero if it ends before it starts.
    pub fn len(self) -> Duration {
        (self.end - self.start).or_zero()
    }

    pub fn middle(self) -> Instant {
        self.start + self.len() / 2
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    /// The part of this span that lies inside `to`. If the two are apart, the result ends before it starts.
    pub fn clip(self, to: Span) -> Span {
        Span::new(self.start.max(to.start), self.end.min(to.end))
    }

    pub fn overlap(self, other: Span) -> Duration {
        self.clip(other).len()
    }

    /// Whether two spans overlap or share an end point.
    pub fn touches(self, other: Span) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn contains(self, time: Instant) -> bool {
        self.start <= time && time <= self.end
    }

    /// The shortest span that contains both spans.
    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    pub fn shifted(self, by: Duration) -> Span {
        Span::new(self.start + by, self.end + by)
    }

    /// This span, made longer by `margin` at each end.
    pub fn widened(self, margin: Duration) -> Span {
        Span::new(self.start - margin, self.end + margin)
    }
}

/// The time covered by any of some spans, as sorted spans that do not overlap.
#[derive(Clone, Debug, Default)]
pub struct SpanSet {
    spans: Vec<Span>,
    /// For each span, the total length of the spans up to and including it.
    running: Vec<Duration>,
}

impl FromIterator<Span> for SpanSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        // The stable sort merges the already sorted runs that streams and threads come in.
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        debug_assert!(spans.is_sorted_by(|earlier, later| earlier.end < later.start));
        spans.shrink_to_fit();
        let mut running = Vec::with_capacity(spans.len());
        let mut total = Duration::ZERO;
        for span in &spans {
            total += span.len();
            running.push(total);
        }
        Self { spans, running }
    }
}

impl SpanSet {
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn total(&self) -> Duration {
        self.running.last().copied().unwrap_or_default()
    }

    /// The span from the first covered moment to the last.
    pub fn extent(&self) -> Option<Span> {
        Some(self.spans.first()?.hull(*self.spans.last()?))
    }

    /// How much of `span` is covered.
    pub fn within(&self, span: Span) -> Duration {
        if span.is_empty() { Duration::ZERO } else { self.before(span.end) - self.before(span.start) }
    }

    pub fn contains(&self, time: Instant) -> bool {
        self.spans.get(self.spans.partition_point(|span| span.end < time)).is_some_and(|span| span.start <= time)
    }

    /// The stretches of `span` that are covered.
    pub fn parts_of(&self, span: Span) -> impl Iterator<Item = Span> + use<'_> {
        let later = &self.spans[self.spans.partition_point(|part| part.end <= span.start)..];
        later.iter().take_while(move |part| part.start < span.end).map(move |part| part.clip(span))
    }

    /// The time that this set or any of `spans` covers.
    pub fn with(&self, spans: impl IntoIterator<Item = Span>) -> SpanSet {
        self.spans.iter().copied().chain(spans).collect()
    }

    /// The spans, joined wherever they are no further apart than `gap`.
    pub fn joined_over(&self, gap: Duration) -> impl Iterator<Item = Span> {
        self.spans.chunk_by(move |a, b| b.start - a.end <= gap).map(|run| run[0].hull(run[run.len() - 1]))
    }

    /// How much time lies in both span sets.
    pub fn shared_with(&self, other: &SpanSet) -> Duration {
        self.spans.iter().map(|span| other.within(*span)).sum()
    }

    /// The stretches of `span` that are not covered.
    pub fn holes(&self, span: Span) -> impl Iterator<Item = Span> {
        let inside = &self.spans[self.spans.partition_point(|s| s.end <= span.start)..];
        let inside = &inside[..inside.partition_point(|s| s.start < span.end)];
        let starts = std::iter::once(span.start).chain(inside.iter().map(|s| s.end));
        let ends = inside.iter().map(|s| s.start).chain(std::iter::once(span.end));
        starts.zip(ends).map(|(start, end)| Span::new(start, end)).filter(|hole| !hole.is_empty())
    }

    /// The parts of some spans that are not covered.
    pub fn uncovered(&self, spans: impl IntoIterator<Item = Span>) -> SpanSet {
        spans.into_iter().filter(|span| !span.is_empty()).flat_map(|span| self.holes(span)).collect()
    }

    /// How much time is covered before `time`.
    fn before(&self, time: Instant) -> Duration {
        match self.spans.partition_point(|span| span.start < time).checked_sub(1) {
            Some(last) => self.running[last] - (self.spans[last].end - time).or_zero(),
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Span, SpanSet};
    use crate::base::nanos;

    #[test]
    fn a_span_set_counts_overlapping_time_once() {
        let span = Span::from_nanos;
        let set: SpanSet = [span(20, 30), span(0, 10), span(5, 12)].into_iter().collect();
        assert_eq!(set.total(), nanos(22));
        assert_eq!(set.within(span(8, 25)), nanos(9));
        assert_eq!(set.holes(span(8, 35)).collect::<Vec<_>>(), [span(12, 20), span(30, 35)]);
    }
}
