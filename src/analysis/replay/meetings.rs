//! Collectives in the replay: each rank transfers from when the last one has joined.

use super::{Actor, Replay};
use crate::analysis::collectives::Member;
use crate::analysis::links::NodeId;
use crate::trace::Instant;

impl Replay<'_> {
    /// A rank's kernel starts. Its lane is held until the kernels of all the others have started too.
    pub(super) fn join(&mut self, member: &Member, start: Instant) {
        self.times.op_start[member.op] = start;
        self.joined[member.meeting] += 1;
        let members = self.graph.collectives.members.get(member.meeting);
        if self.joined[member.meeting] < members.len() {
            return;
        }
        // All move by the same amount, which keeps the small differences between their ends.
        let moved = members.iter().map(|one| self.times.op_start[one.op] - one.transfer.start).max();
        self.times.moved[member.meeting] = moved.unwrap_or_default();
        for one in members {
            self.finish(one.op.into(), self.times.transfer_start(one) + self.work[one.op]);
            if one.op != member.op {
                self.runnable.push(Actor::Lane(self.links.lane_of[NodeId::from(one.op)]));
            }
        }
    }
}
