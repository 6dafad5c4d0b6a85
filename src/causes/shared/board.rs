//! Stretches of a board's log.

use crate::base::Span;
use crate::trace::BoardSample;

/// The span of the longest unbroken run of samples that `passes` accepts.
pub fn longest_stretch(samples: &[BoardSample], passes: impl Fn(&BoardSample) -> bool) -> Option<Span> {
    let stretches = samples.chunk_by(|a, b| passes(a) == passes(b)).filter(|stretch| passes(&stretch[0]));
    let longest = stretches.max_by_key(|stretch| stretch.len())?;
    Some(Span::new(longest.first()?.time, longest.last()?.time))
}
