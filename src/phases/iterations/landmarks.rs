//! Which of a sequence's rhythms is the program's loop.
//!
//! A landmark is a kernel, copy or sync that comes at a steady distance, counted in kernels. Those that come equally
//! often form a level: the layers, the steps, the checkpoints. The rarest level is the loop, unless it is only a small
//! extra on top of a finer one that looks like a whole pass.

use super::MIN_GUESSED;
use super::sequence::{Period, Token, Word};
use crate::base::{fraction, median};
use crate::catalog::is_optimizer_step;
use crate::trace::{OpKind, Trace};
use rustc_hash::FxHashMap;

/// A distance is the usual one if it is within this factor of the median.
const NEAR: f64 = 1.5;
/// A landmark keeps the usual distance this often, and those distances hold this share of the kernels.
const MOSTLY: f64 = 0.65;
const COVERS: f64 = 0.5;
/// Counts are equal if they differ by one, or by one in this many.
const EQUAL_COUNTS: usize = 20;
/// A level of no more different kernels than this is an extra: a logged value, or a kernel that the length selects.
const FEW_KERNELS: usize = 3;
/// With no sync or transfer to show it, a pass has at least this many kernels that come once in it, and this many
/// times those of the level above. A layer has fewer, beside the embedding and the head around it.
const MANY_KERNELS: usize = 6;
const TIMES_AS_MANY: usize = 3;

struct Landmark {
    word: Word,
    /// Its tokens. Of several with no kernel between them, the last.
    places: Vec<usize>,
}

pub struct Level {
    /// The landmark that iterations are cut at.
    mark: Landmark,
    /// How many different kernels come this often.
    kernels: usize,
    /// A sync or a transfer does.
    meets_host: bool,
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
    more <= fewer + (fewer / EQUAL_COUNTS).max(1)
}

/// The rarest first.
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
    let near = || distances().filter(|distance| (1.0 / NEAR..=NEAR).contains(&fraction(*distance, usual)));
    fraction(near().count(), progress.len() - 1) >= MOSTLY && fraction(near().sum::<usize>() + usual, kernels) >= COVERS
}

impl Level {
    fn of(trace: &Trace, mut landmarks: Vec<Landmark>) -> Self {
        let words: Vec<Word> = landmarks.iter().map(|landmark| landmark.word).collect();
        let count = median(landmarks.iter().map(|landmark| landmark.places.len()));
        landmarks.sort_by_key(|landmark| (landmark.places.len() != count, landmark.word != Word::Sync));
        let is_update = |word: &Word| matches!(word, Word::Launch(_, name) if is_optimizer_step(trace.recorded(*name)));
        Self {
            mark: landmarks.swap_remove(0),
            kernels: words.iter().filter(|word| word.computes()).count(),
            meets_host: words.iter().any(|word| word.meets_host()),
            updates_weights: words.iter().any(is_update),
        }
    }

    fn count(&self) -> usize {
        self.mark.places.len()
    }

    /// This finer level is a whole pass, and `coarse` an extra on some of them. `None` has no landmark of its own.
    fn is_a_pass_under(&self, coarse: Option<&Level>) -> bool {
        let kernels = coarse.map_or(0, |level| level.kernels);
        if coarse.is_some_and(|level| level.updates_weights) {
            return false;
        }
        let ends_passes =
            self.mark.word == Word::Sync || self.meets_host && coarse.is_none_or(|level| !level.meets_host);
        self.updates_weights
            || ends_passes && kernels <= FEW_KERNELS.min(self.kernels)
            || self.kernels >= MANY_KERNELS.max(TIMES_AS_MANY * (kernels + 1))
    }

    /// An iteration ends with its sync. With any other mark, it ends as far past that as the sequence does.
    pub fn period(&self, tokens: usize) -> Period {
        let places = &self.mark.places;
        let period = median(places.windows(2).map(|pair| pair[1] - pair[0]));
        let tail = tokens - 1 - places[places.len() - 1];
        let past = if self.mark.word == Word::Sync || tail > period { 0 } else { tail };
        let limits = places.iter().skip(1).copied().chain([tokens]);
        Period { ends: places.iter().zip(limits).map(|(place, next)| (place + past).min(next - 1)).collect(), period }
    }
}

/// `exact` is how often the whole sequence repeats exactly, if it does. `None` where that is the loop, or nothing is.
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
