//! Spots a program with a cache of its own: a request fails, the thread frees some blocks, and it asks again.

use std::collections::HashMap;

use super::ledger::Occurrences;
use super::row::{Action, Row};

const MAX_THREADS: usize = 1024;

struct Refused {
    line: u64,
    size: u64,
    has_freed: bool,
}

#[derive(Default)]
pub struct Retries {
    /// By thread, while its last request is one that failed.
    refused: HashMap<Vec<u8>, Refused>,
    seen: Occurrences,
}

impl Retries {
    pub fn watch(&mut self, row: &Row) {
        match (row.action, self.refused.get_mut(row.thread)) {
            (Action::Free, Some(refused)) => refused.has_freed = true,
            (Action::Allocate | Action::Failure, Some(refused)) => {
                if refused.has_freed && refused.size == row.size {
                    self.seen.note(refused.line);
                }
                self.refused.remove(row.thread);
            }
            _ => {}
        }
        if row.action == Action::Failure && self.refused.len() < MAX_THREADS {
            self.refused.insert(row.thread.into(), Refused { line: row.line, size: row.size, has_freed: false });
        }
    }

    pub fn warning(&self) -> Option<String> {
        let seen = self.seen.warning("failures after which the program freed memory and asked again")?;
        Some(format!(
            "{seen}. A replay cannot model a framework that empties its own cache and retries, so the program may fit \
             where the replay does not"
        ))
    }
}
