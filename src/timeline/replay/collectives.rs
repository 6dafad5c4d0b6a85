//! Collectives in the replay: each rank transfers from when the last one has joined.

use super::{Actor, Replay};
use crate::base::Instant;
use crate::timeline::links::NodeId;
use crate::timeline::{CollectiveId, Member};
use crate::trace::OpId;

impl Replay<'_> {
    /// A rank's kernel starts. Its lane is held until the kernels of all the others have started too.
    pub(super) fn join(&mut self, member: &Member, start: Instant) {
        self.times.op_start[member.op] = start;
        self.arrive(member.collective, member.op);
        for &collective in self.graph.collectives.awaiting(member.op) {
            self.arrive(collective, member.op);
        }
    }

    fn arrive(&mut self, collective: CollectiveId, op: OpId) {
        self.joined[collective] += 1;
        let collectives = &self.graph.collectives;
        let members = collectives.members.get(collective);
        let neighbour = collectives.list[collective].neighbour;
        if self.joined[collective] < members.len() + usize::from(neighbour.is_some()) {
            return;
        }
        // All move by the same amount, which keeps the small differences between their ends.
        let recorded = members.iter().map(|one| (one.op, one.transfer.start)).chain(neighbour);
        let moved = recorded.map(|(op, joined)| self.times.op_start[op] - joined).max();
        self.times.moved[collective] = moved.unwrap_or_default();
        for one in members {
            self.finish(one.op.into(), self.times.transfer_start(one) + self.work[one.op]);
            if one.op != op {
                self.runnable.push(Actor::Lane(self.links.lane_of[NodeId::from(one.op)]));
            }
        }
    }
}
