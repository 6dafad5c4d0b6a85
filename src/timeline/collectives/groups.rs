//! Groups the ranks that hold each other up, directly or through others. Each replica of a server is its own group.

use super::{Collectives, RankId};
use crate::base::{Column, Duration, Tally};
use std::collections::BTreeMap;

impl Collectives {
    /// Each group's ranks, in order. Two ranks are joined only if they share at least `min_shared` collectives, since
    /// fewer may have ended together by chance.
    pub fn groups(&self, min_shared: usize) -> Vec<Vec<RankId>> {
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
        for ((a, b), _) in links.iter().filter(|(_, sum)| sum.count >= min_shared) {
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
