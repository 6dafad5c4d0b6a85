//! Chooses which of the periods in a sequence of launches is the program's loop.
//!
//! A landmark is a kernel, copy or sync that comes at a steady distance, counted in kernels. Landmarks that come
//! equally often form a level: the layers, the training steps, the checkpoints. The rarest level is the loop, unless it
//! is only a small extra on top of a finer one that looks like a whole pass.

use super::MIN_GUESSED;
use super::sequence::{Period, Token, Word};
use crate::base::{fraction, median};
use crate::catalog::is_optimizer_step;
use crate::trace::{OpKind, Trace};
use rustc_hash::FxHashMap;

/// A distance counts as the usual one if it is within this factor of the median. A guess.
const NEAR_FACTOR: f64 = 1.5;
/// Share of a landmark's distances that must be the usual one. A guess.
const MIN_USUAL_SHARE: f64 = 0.65;
/// Share of all kernels that a landmark's usual distances must span. A guess.
const MIN_KERNEL_SHARE: f64 = 0.5;
/// Two landmarks are on one level if their counts differ by at most one, or by one part in this many. A guess.
const COUNT_TOLERANCE_DIVISOR: usize = 20;
/// A level with at most this many different kernels may be an extra on a finer one: a logged value, or a kernel that
/// the sequence length selects. A guess.
const MAX_EXTRA_KERNELS: usize = 3;
/// With no sync or transfer to show it, a level needs this many different kernels to be a whole pass. A guess.
const MIN_PASS_KERNELS: usize = 6;
/// With no sync or transfer to show it, a whole pass also needs this many times the different kernels of the level
/// above. A layer has fewer, compared with the embedding and the head around it. A guess.
const MIN_KERNEL_RATIO: usize = 3;

struct Landmark {
    word: Word,
    /// The indices of the landmark's tokens. Where several have no kernel between them, only the last is kept.
    places: Vec<usize>,
}

/// Landmarks that come equally often.
pub struct Level {
    /// The landmark that iterations are cut at.
    mark: Landmark,
    /// How many different kernels are on this level.
    kernels: usize,
    /// A sync, an upload or a download is on this level.
    meets_host: bool,
    /// An optimizer's kernel is on this level.
    updates_weights: bool,
}

impl Word {
    fn computes(self) -> bool {
        matches!(self, Self::Launch(kind, _) if kind.computes() || kind == OpKind::Dla)
    }

    fn meets_host(self) -> bool {
        matches!(self, Self::Sync | Self::Launch(OpKind::Upload | OpKind::Download, _))
    }
}

fn are_equal(fewer: usize, more: usize) -> bool {
    more <= fewer + (fewer / COUNT_TOLERANCE_DIVISOR).max(1)
}

/// The levels of a sequence, the rarest first.
pub fn levels(trace: &Trace, tokens: &[Token]) -> Vec<Level> {
    let mut rest = landmarks(tokens);
    rest.sort_by_key(|landmark| (landmark.places.len(), landmark.places[0]));
    let mut levels = Vec::new();
    while let Some(rarest) = rest.first().map(|landmark| landmark.places.len()) {
        let equals = rest.partition_point(|landmark| are_equal(rarest, landmark.places.len()));
        levels.push(Level::of(trace, rest.drain(..equals).collect()));
    }
    levels
}

fn landmarks(tokens: &[Token]) -> Vec<Landmark> {
    let only_copies = !tokens.iter().any(|token| token.word.computes());
    // For each word, its places and how many kernels had come by each.
    let mut seen: FxHashMap<Word, (Vec<usize>, Vec<usize>)> = FxHashMap::default();
    let mut kernels = 0;
    for (place, token) in tokens.iter().enumerate() {
        kernels += usize::from(token.word.computes() || only_copies && token.word != Word::Sync);
        let (places, progress) = seen.entry(token.word).or_default();
        if progress.last() == Some(&kernels) {
            places.pop();
            progress.pop();
        }
        places.push(place);
        progress.push(kernels);
    }
    let steady = seen.into_iter().filter(|(_, (_, progress))| is_steady(progress, kernels));
    steady.map(|(word, (places, _))| Landmark { word, places }).collect()
}

fn is_steady(progress: &[usize], kernels: usize) -> bool {
    if progress.len() < MIN_GUESSED {
        return false;
    }
    let distances = || progress.windows(2).map(|pair| pair[1] - pair[0]);
    let usual = median(distances());
    let near =
        || distances().filter(|distance| (1.0 / NEAR_FACTOR..=NEAR_FACTOR).contains(&fraction(*distance, usual)));
    fraction(near().count(), progress.len() - 1) >= MIN_USUAL_SHARE
        && fraction(near().sum::<usize>() + usual, kernels) >= MIN_KERNEL_SHARE
}

impl Level {
    fn of(trace: &Trace, mut landmarks: Vec<Landmark>) -> Self {
        let words: Vec<Word> = landmarks.iter().map(|landmark| landmark.word).collect();
        let count = median(landmarks.iter().map(|landmark| landmark.places.len()));
        landmarks.sort_by_key(|landmark| (landmark.places.len() != count, landmark.word != Word::Sync));
        let is_update = |word: &Word| matches!(word, Word::Launch(_, name) if is_optimizer_step(trace.recorded(*name)));
        let kernels = words.iter().filter(|word| word.computes()).count();
        let meets_host = words.iter().any(|word| word.meets_host());
        Self { mark: landmarks.swap_remove(0), kernels, meets_host, updates_weights: words.iter().any(is_update) }
    }

    fn count(&self) -> usize {
        self.mark.places.len()
    }

    /// Whether this finer level is a whole pass, and `coarse` only an extra on some passes. `coarse` is `None` for a
    /// period that has no landmark of its own.
    fn is_a_pass_under(&self, coarse: Option<&Level>) -> bool {
        let kernels = coarse.map_or(0, |level| level.kernels);
        if coarse.is_some_and(|level| level.updates_weights) {
            return false;
        }
        let ends_passes =
            self.mark.word == Word::Sync || self.meets_host && coarse.is_none_or(|level| !level.meets_host);
        self.updates_weights
            || ends_passes && kernels <= MAX_EXTRA_KERNELS.min(self.kernels)
            || self.kernels >= MIN_PASS_KERNELS.max(MIN_KERNEL_RATIO * (kernels + 1))
    }

    /// Cuts a sequence of `tokens` tokens at this level's mark. An iteration ends with the mark if that is a sync, and
    /// otherwise as far past the mark as the whole sequence does.
    pub fn period(&self, tokens: usize) -> Period {
        let places = &self.mark.places;
        let period = median(places.windows(2).map(|pair| pair[1] - pair[0]));
        let tail = tokens - 1 - places[places.len() - 1];
        let past = if self.mark.word == Word::Sync || tail > period { 0 } else { tail };
        let limits = places.iter().skip(1).copied().chain([tokens]);
        Period { ends: places.iter().zip(limits).map(|(place, next)| (place + past).min(next - 1)).collect(), period }
    }
}

/// The level that is the program's loop. `exact` is how often the whole sequence repeats exactly, if it does. Returns
/// `None` if that exact period is the loop, or if there is no loop.
pub fn pass_of_the_loop(levels: &[Level], exact: Option<usize>) -> Option<&Level> {
    let mut chosen = if exact.is_some() { None } else { levels.first() };
    let mut count = exact.or(chosen.map(Level::count))?;
    let mut current = levels.iter().find(|level| 3 * level.count() > 2 * count && 2 * level.count() < 3 * count);
    for finer in levels {
        if 2 * finer.count() >= 3 * count && finer.is_a_pass_under(current) {
            chosen = Some(finer);
            current = Some(finer);
            count = finer.count();
        }
    }
    chosen
}
