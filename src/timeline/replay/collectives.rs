//! Collectives in the replay: each rank transfers from when the last one has joined.

use super::{Actor, Replay};
use crate::base::Instant;
use crate::timeline::{CollectiveId, Member, NodeId};
use crate::trace::OpId;

impl Replay<'_> {
    /// Starts a rank's kernel. Its lane is held until the kernels of all the other ranks have started too.
    pub(super) fn join(&mut self, member: &Member, start: Instant) {
        self.times.op_start[member.op] = start;
        self.arrive(member.collective, member.op);
        for &collective in self.graph.collectives.awaiting(member.op) {
            self.arrive(collective, member.op);
        }
    }

    /// Counts `op` as started. Once all kernels that the collective waits for have, ends each after its transfer.
    fn arrive(&mut self, collective: CollectiveId, op: OpId) {
        self.joined[collective] += 1;
        let collectives = &self.graph.collectives;
        let members = collectives.members.get(collective);
        let neighbour = collectives.list[collective].neighbour;
        if self.joined[collective] < members.len() + usize::from(neighbour.is_some()) {
            return;
        }
        // All ranks move by the same amount, which keeps the small differences between their ends.
        let recorded = members.iter().map(|member| (member.op, member.transfer.start)).chain(neighbour);
        let moved = recorded.map(|(op, joined)| self.times.op_start[op] - joined).max();
        self.times.moved[collective] = moved.unwrap_or_default();
        for member in members {
            self.finish(member.op.into(), self.times.transfer_start(member) + self.work[member.op]);
            if member.op != op {
                self.runnable.push(Actor::Lane(self.links.lane_of[NodeId::from(member.op)]));
            }
        }
    }
}
