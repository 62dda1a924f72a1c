//! The ranges that have changed since someone last asked. It is kept only while that happens often enough to pay.

use super::node::NodeId;

#[derive(Default)]
pub(super) struct Journal {
    /// How many more changes are noted. At zero, reading them would cost more than a look at every range.
    room: usize,
    changed: Vec<NodeId>,
}

impl Journal {
    #[inline(always)]
    pub fn note(&mut self, id: NodeId) -> NodeId {
        if self.room != 0 {
            self.push(id);
        }
        id
    }

    #[cold]
    #[inline(never)]
    fn push(&mut self, id: NodeId) {
        self.room -= 1;
        self.changed.push(id);
    }

    /// The changes, if all were noted. It begins afresh, with `room` for that many.
    pub fn restart(&mut self, room: usize) -> Option<Vec<NodeId>> {
        let mut changed = std::mem::take(&mut self.changed);
        (std::mem::replace(&mut self.room, room) != 0).then(|| {
            changed.sort_unstable_by_key(|id| id.0);
            changed.dedup();
            changed
        })
    }
}
