//! Chooses between causes that explain the same time, knowing only what each set of fixes saves. A general cause, such
//! as host-bound, is one that nearly any stall also looks like. The other causes are specific.

use crate::base::{Duration, WORTH_FIXING, WORTH_SHOWING, ratio};
use crate::causes::RankRule;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// A general cause is a symptom if less than this share of its saving survives the other fixes. A guess.
const SURVIVING_SHARE: f64 = 0.3;
/// Two general causes are alternative cures for the same idle time if the later one saves at least this share of what
/// the first does. A guess.
const ALTERNATIVE_SHARE: f64 = 0.5;
/// A cause lies inside an enclosing one, such as a late rank, if less than this share of its saving survives the
/// enclosing cause's fix. It explains that cause if they have this share of the latter's saving in common. A guess.
const ENCLOSED_SHARE: f64 = 0.5;

/// A cause with a priced fix. The ranking refers to each contender by its index in the list.
#[derive(Clone, Copy)]
pub struct Contender {
    /// What the fix saves with no other fix made.
    pub alone: Duration,
    pub general: bool,
    pub rank_rule: RankRule,
}

/// The steady state that the savings come out of.
#[derive(Clone, Copy)]
pub struct LoopTimes {
    pub length: Duration,
    /// The time for which a GPU worked in the loop.
    pub busy: Duration,
}

/// How a cause stands to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "cause", rename_all = "kebab-case")]
pub enum Role<Other> {
    Primary,
    /// The other cause's fix removes most of this cause.
    SymptomOf(Other),
    /// Either fix recovers the same time.
    AlternativeTo(Other),
    /// This cause's fix saves little until the other cause's fix is made.
    MaskedBy(Other),
}

impl<Other> Role<Other> {
    pub fn map<T>(self, convert: impl FnOnce(Other) -> T) -> Role<T> {
        match self {
            Self::Primary => Role::Primary,
            Self::SymptomOf(other) => Role::SymptomOf(convert(other)),
            Self::AlternativeTo(other) => Role::AlternativeTo(convert(other)),
            Self::MaskedBy(other) => Role::MaskedBy(convert(other)),
        }
    }
}

/// One contender's result in a ranking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placing {
    pub contender: usize,
    pub role: Role<usize>,
    /// What the fix saves alone or, for a symptom, after the fixes ahead of it.
    pub saving: Duration,
    /// For a masked cause, what it saves after the other fixes.
    pub after_others: Option<Duration>,
    /// The sort key: the saving, but no more than the weight of a preferred cause that must come first.
    pub weight: Duration,
}

pub struct Ranking {
    /// The causes to report, the most important first.
    pub placings: Vec<Placing>,
    /// Each symptom with the cause that it belongs to, whether or not enough is left of it to be reported.
    pub symptoms: Vec<(usize, usize)>,
    /// An enclosing cause, and the one inside it that explains most of it.
    pub inner: Option<(usize, usize)>,
    /// What the reported fixes save together.
    pub together: Duration,
}

/// Decides which contenders to report, with what role and in what order. `saving` gives what the fixes of two or more
/// contenders save together.
pub fn rank(contenders: &[Contender], steady: LoopTimes, saving: &(dyn Fn(&[usize]) -> Duration + Sync)) -> Ranking {
    let ranking = Ranking { placings: Vec::new(), symptoms: Vec::new(), inner: None, together: Duration::ZERO };
    let mut ranker = Ranker { contenders, steady, saving, ranking };
    let enclosed = ranker.enclosed();
    let outside = (0..contenders.len()).filter(|cause| enclosed.iter().all(|placing| placing.contender != *cause));
    let (general, specific): (Vec<usize>, Vec<usize>) = outside.partition(|cause| contenders[*cause].general);
    let (specific, mut hidden) = ranker.split_by_worth(specific);
    let (general, faint) = ranker.split_by_worth(general);

    ranker.ranking.together = ranker.saving_of(&specific);
    ranker.ranking.placings = specific.into_iter().map(|cause| ranker.primary(cause)).collect();
    ranker.place_masked(&mut hidden);
    ranker.place_general(general);
    // Where the GPU's own work would be the limit, nothing can be hiding.
    if !faint.is_empty() && ratio(steady.busy, steady.length - ranker.ranking.together) < 1.0 - WORTH_FIXING {
        hidden.extend(faint);
        ranker.place_masked(&mut hidden);
    }
    ranker.place_enclosed(enclosed);
    ranker.ranking.placings.sort_by_key(|placing| -placing.weight);
    ranker.ranking
}

struct Ranker<'a> {
    contenders: &'a [Contender],
    steady: LoopTimes,
    saving: &'a (dyn Fn(&[usize]) -> Duration + Sync),
    ranking: Ranking,
}

impl Ranker<'_> {
    fn alone(&self, cause: usize) -> Duration {
        self.contenders[cause].alone
    }

    fn saving_of(&self, set: &[usize]) -> Duration {
        match set {
            [] => Duration::ZERO,
            [only] => self.alone(*only),
            _ => (self.saving)(set),
        }
    }

    fn placed(&self) -> Vec<usize> {
        self.ranking.placings.iter().map(|placing| placing.contender).collect()
    }

    /// What the fixes placed so far save together with those of `more`.
    fn saving_with(&self, more: &[usize]) -> Duration {
        self.saving_of(&[&self.placed(), more].concat())
    }

    fn share(&self, saving: Duration) -> f64 {
        ratio(saving, self.steady.length)
    }

    fn is_worth_showing(&self, cause: usize, saving: Duration) -> bool {
        self.share(saving) >= WORTH_SHOWING || self.contenders[cause].rank_rule == RankRule::Always
    }

    /// Splits `causes` into those whose saving alone is worth showing, the largest first, and the rest.
    fn split_by_worth(&self, causes: Vec<usize>) -> (Vec<usize>, Vec<usize>) {
        let is_shown = |cause: &usize| self.is_worth_showing(*cause, self.alone(*cause));
        let (mut shown, rest): (Vec<usize>, Vec<usize>) = causes.into_iter().partition(is_shown);
        shown.sort_by_key(|cause| -self.alone(*cause));
        (shown, rest)
    }

    fn primary(&self, contender: usize) -> Placing {
        let saving = self.alone(contender);
        Placing { contender, role: Role::Primary, saving, after_others: None, weight: saving }
    }

    /// What the fix for `cause` saves once the fix for `other` is made.
    fn left_after(&self, cause: usize, other: usize) -> Duration {
        self.saving_of(&[other, cause]) - self.alone(other)
    }

    /// The first of `others` with the least `key`. Each key costs a replay, so none is computed for a lone cause.
    fn least_by(others: &[usize], key: impl Fn(usize) -> Duration + Sync) -> usize {
        if let [only] = others {
            return *only;
        }
        let keyed = others.par_iter().enumerate().map(|(place, other)| (key(*other), place));
        let (_, place) = keyed.min().expect("a role names one of at least one other cause");
        others[place]
    }

    /// Finds the causes that lie inside an enclosing one, each with the saving that is left after that one's fix.
    fn enclosed(&mut self) -> Vec<Placing> {
        let shown = (0..self.contenders.len()).filter(|cause| self.is_worth_showing(*cause, self.alone(*cause)));
        let encloses = |cause: &usize| matches!(self.contenders[*cause].rank_rule, RankRule::Enclosing { .. });
        let Some(outer) = shown.clone().find(encloses) else { return Vec::new() };
        let inside = |cause: usize| {
            let left = self.left_after(cause, outer).or_zero();
            let placing = Placing { role: Role::SymptomOf(outer), saving: left, weight: left, ..self.primary(cause) };
            if left < self.alone(cause).scaled(ENCLOSED_SHARE) { Some(placing) } else { None }
        };
        let others: Vec<usize> = shown.filter(|cause| *cause != outer).collect();
        let enclosed: Vec<Placing> = others.into_par_iter().filter_map(inside).collect();
        let min_shared = self.alone(outer).scaled(ENCLOSED_SHARE);
        let explains = |placing: &&Placing| self.alone(placing.contender) - placing.saving >= min_shared;
        let by_worth = |cause: &usize| (!self.contenders[*cause].general, self.alone(*cause));
        let inner = enclosed.iter().filter(explains).map(|placing| placing.contender).max_by_key(by_worth);
        self.ranking.inner = inner.map(|inner| (outer, inner));
        self.ranking.symptoms.extend(enclosed.iter().map(|placing| (placing.contender, outer)));
        enclosed
    }

    fn place_enclosed(&mut self, mut enclosed: Vec<Placing>) {
        enclosed.retain(|placing| self.share(placing.saving) >= WORTH_SHOWING);
        if !enclosed.is_empty() {
            self.ranking.placings.extend(enclosed);
            self.ranking.together = self.saving_with(&[]);
        }
    }

    /// Places the causes that save little alone, because another holds the run back just as much, but much after it.
    fn place_masked(&mut self, hidden: &mut Vec<usize>) {
        let candidates = [&self.placed(), &hidden[..]].concat();
        if hidden.is_empty() || candidates.len() < 2 {
            return;
        }
        let with_all = self.saving_of(&candidates);
        if self.share(with_all - self.ranking.together) < WORTH_FIXING {
            return;
        }
        let unmask = |&cause: &usize| {
            let others: Vec<usize> = candidates.iter().copied().filter(|other| *other != cause).collect();
            let gain = with_all - self.saving_of(&others);
            if self.share(gain) < WORTH_FIXING {
                return None;
            }
            let role = Role::MaskedBy(Self::least_by(&others, |other| -self.left_after(cause, other)));
            Some(Placing { role, after_others: Some(gain), ..self.primary(cause) })
        };
        let masked: Vec<Placing> = hidden.par_iter().filter_map(unmask).collect();
        hidden.retain(|cause| masked.iter().all(|placing| placing.contender != *cause));
        self.ranking.placings.extend(masked);
        self.ranking.together = self.saving_with(&[]);
    }

    /// Each general cause counts for what is left after the specific ones, and after the general ones ahead of it.
    fn place_general(&mut self, mut general: Vec<usize>) {
        let best = general.first().map_or(Duration::ZERO, |cause| self.alone(*cause));
        let is_preferred = |cause: usize| match self.contenders[cause].rank_rule {
            RankRule::PreferredFrom(share) => self.alone(cause) >= best.scaled(share),
            _ => false,
        };
        general.sort_by_key(|cause| !is_preferred(*cause));
        let specifics = self.ranking.placings.len();
        let after_specifics = self.ranking.together;
        let with_specifics: Vec<Duration> =
            general.par_iter().with_max_len(1).map(|cause| self.saving_with(&[*cause])).collect();
        for (cause, with_specifics) in general.into_iter().zip(with_specifics) {
            let ahead = &self.ranking.placings[specifics..];
            let with_all = if ahead.is_empty() { with_specifics } else { self.saving_with(&[cause]) };
            let remainder = (with_all - self.ranking.together).or_zero();
            let mut placing = self.primary(cause);
            placing.role = self.role_of(cause, remainder, with_specifics - after_specifics, ahead.first());
            if let Role::SymptomOf(owner) = placing.role {
                self.ranking.symptoms.push((cause, owner));
                placing.saving = remainder;
            }
            placing.weight = ahead.last().map_or(placing.saving, |last| last.weight.min(placing.saving));
            if self.is_worth_showing(cause, placing.weight) {
                self.ranking.together = self.ranking.together.max(with_all);
                self.ranking.placings.push(placing);
            }
        }
    }

    /// The role of a general cause. `left` is what it saves after all the fixes placed so far, and `after_specific`
    /// after only those of the specific causes. `first` is the first general cause that was placed.
    fn role_of(&self, cause: usize, left: Duration, after_specific: Duration, first: Option<&Placing>) -> Role<usize> {
        let min_left = self.alone(cause).scaled(SURVIVING_SHARE);
        let placed = self.placed();
        if left >= min_left || placed.is_empty() {
            return Role::Primary;
        }
        if let Some(first) = first
            && after_specific >= min_left
            && self.alone(cause) >= first.saving.scaled(ALTERNATIVE_SHARE)
        {
            return Role::AlternativeTo(first.contender);
        }
        Role::SymptomOf(Self::least_by(&placed, |other| self.left_after(cause, other)))
    }
}

#[cfg(test)]
mod tests {
    use super::{Contender, LoopTimes, Ranking, Role, rank};
    use crate::base::{Duration, millis};
    use crate::causes::RankRule;
    use std::ops::Range;

    const SPECIFIC: bool = false;
    const GENERAL: bool = true;
    const SECOND_LONG: LoopTimes = LoopTimes { length: millis(1000), busy: millis(100) };

    /// Each fix removes the idle milliseconds in its range. What two fixes both remove is saved once.
    fn rank_removing(fixes: &[(bool, RankRule, Range<i64>)]) -> Ranking {
        let saving = |set: &[usize]| {
            millis((0..1000).filter(|ms| set.iter().any(|fix| fixes[*fix].2.contains(ms))).count() as i64)
        };
        let contenders: Vec<Contender> = fixes
            .iter()
            .enumerate()
            .map(|(cause, (general, rank_rule, _))| Contender {
                alone: saving(&[cause]),
                general: *general,
                rank_rule: *rank_rule,
            })
            .collect();
        rank(&contenders, SECOND_LONG, &saving)
    }

    fn roles(ranking: &Ranking) -> Vec<(usize, Role<usize>, Duration)> {
        ranking.placings.iter().map(|placing| (placing.contender, placing.role, placing.saving)).collect()
    }

    #[test]
    fn independent_causes_are_all_primary_and_a_tiny_one_goes() {
        let ranking = rank_removing(&[
            (SPECIFIC, RankRule::BySaving, 0..200),
            (GENERAL, RankRule::BySaving, 200..600),
            (SPECIFIC, RankRule::BySaving, 600..610),
        ]);
        assert_eq!(roles(&ranking), [(1, Role::Primary, millis(400)), (0, Role::Primary, millis(200))]);
        assert_eq!(ranking.together, millis(600));
    }

    #[test]
    fn a_symptom_belongs_to_the_fix_that_removes_it_and_not_to_the_largest() {
        let ranking = rank_removing(&[
            (SPECIFIC, RankRule::BySaving, 0..500),
            (SPECIFIC, RankRule::BySaving, 500..700),
            (GENERAL, RankRule::BySaving, 500..740),
        ]);
        assert_eq!(roles(&ranking)[2], (2, Role::SymptomOf(1), millis(40)));
        assert_eq!(ranking.symptoms, [(2, 1)]);
    }

    #[test]
    fn a_symptom_with_nothing_left_is_only_named() {
        let ranking = rank_removing(&[(SPECIFIC, RankRule::BySaving, 0..500), (GENERAL, RankRule::BySaving, 0..400)]);
        assert_eq!((roles(&ranking), ranking.symptoms), (vec![(0, Role::Primary, millis(500))], vec![(1, 0)]));
    }

    #[test]
    fn a_late_ranks_own_cause_goes_inside_it_unless_every_rank_has_it() {
        let ranking = rank_removing(&[
            (SPECIFIC, RankRule::BySaving, 0..600),
            (SPECIFIC, RankRule::Enclosing { except: None }, 0..500),
        ]);
        assert_eq!(roles(&ranking), [(1, Role::Primary, millis(500)), (0, Role::SymptomOf(1), millis(100))]);
        assert_eq!(ranking.inner, Some((1, 0)));
        let ranking = rank_removing(&[
            (SPECIFIC, RankRule::BySaving, 0..600),
            (SPECIFIC, RankRule::Enclosing { except: None }, 0..200),
        ]);
        assert_eq!(roles(&ranking), [(0, Role::Primary, millis(600)), (1, Role::Primary, millis(200))]);
    }

    #[test]
    fn two_cures_for_one_stall_are_alternatives_and_the_preferred_leads() {
        let ranking =
            rank_removing(&[(GENERAL, RankRule::BySaving, 0..500), (GENERAL, RankRule::PreferredFrom(0.5), 0..450)]);
        assert_eq!(roles(&ranking), [(1, Role::Primary, millis(450)), (0, Role::AlternativeTo(1), millis(500))]);
        assert_eq!(ranking.together, millis(500));
    }

    #[test]
    fn a_cause_that_waits_behind_another_is_masked_by_it() {
        // Two threads of 1000 and 700 ms, whose fixes bring each to 100 ms. The third fix shortens neither.
        let saving = |set: &[usize]| {
            let length = |fix: usize, unfixed: i64| if set.contains(&fix) { 100 } else { unfixed };
            millis(1000 - length(1, 1000).max(length(2, 700)))
        };
        let contenders =
            [0, 1, 2].map(|cause| Contender { alone: saving(&[cause]), general: false, rank_rule: RankRule::BySaving });
        let ranking = rank(&contenders, SECOND_LONG, &saving);
        assert_eq!(roles(&ranking), [(1, Role::Primary, millis(300)), (2, Role::MaskedBy(1), Duration::ZERO)]);
        assert_eq!((ranking.placings[1].after_others, ranking.together), (Some(millis(600)), millis(900)));
    }
}
