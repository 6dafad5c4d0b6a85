//! The ranks that hold each other up, directly or through others. Replicas of a server are groups of their own.

use super::{Collectives, RankId};
use crate::base::{Column, Duration, Tally};
use std::collections::BTreeMap;

impl Collectives {
    /// Each group's ranks in order. Ranks that meet less than `least` times may only have ended together by chance.
    pub fn groups(&self, least: usize) -> Vec<Vec<RankId>> {
        let mut links: Tally<(RankId, RankId)> = Tally::default();
        for members in self.members.owners().map(|collective| self.members.get(collective)) {
            let first = members.iter().map(|member| member.rank).min().unwrap_or_default();
            for member in members {
                links.add((first, member.rank), Duration::ZERO);
            }
        }
        let mut parent: Column<RankId, RankId> = self.ranks.keys().collect();
        let root = |parent: &Column<RankId, RankId>, mut rank: RankId| {
            while parent[rank] != rank {
                rank = parent[rank];
            }
            rank
        };
        for ((a, b), _) in links.iter().filter(|(_, sum)| sum.count >= least) {
            let a = root(&parent, a);
            let b = root(&parent, b);
            parent[a.max(b)] = a.min(b);
        }
        let mut groups: BTreeMap<RankId, Vec<RankId>> = BTreeMap::new();
        for rank in self.ranks.keys() {
            groups.entry(root(&parent, rank)).or_default().push(rank);
        }
        // A rank by itself is more likely one whose collectives could not be matched.
        if groups.values().any(|group| group.len() == 1) {
            return vec![self.ranks.keys().collect()];
        }
        groups.into_values().collect()
    }
}
