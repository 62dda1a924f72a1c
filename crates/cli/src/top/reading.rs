//! What all processes say of themselves at one moment. `--json` prints these types.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::Result;
use cudapool::control::{Call, Request};
use serde::{Deserialize, Serialize};

use crate::processes::Processes;

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Reading {
    #[serde(skip)]
    pub at: Instant,
    pub cards: Vec<CardUse>,
    pub processes: Vec<Process>,
}

/// A newer library may say more, and an older one less.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// If it does not, as when it is stopped, it has no budgets.
    pub answers: bool,
    pub program: String,
    pub command: String,
    pub budgets: Vec<Budget>,
}

/// One device's memory, or the pinned or the system memory, of one process.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Budget {
    pub budget: String,
    /// The process's own number for it.
    pub device: Option<u32>,
    pub card: Option<Card>,
    pub active_bytes: u64,
    pub cached_bytes: u64,
    pub unpooled_bytes: u64,
    pub limit_bytes: Option<u64>,
    pub allocations: u64,
    pub hits: u64,
    pub failures: u64,
    pub scopes: Vec<Scope>,
    /// In host memory, and so no part of the other figures.
    pub spilled_bytes: u64,
    pub peak_spilled_bytes: u64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    pub total_bytes: u64,
    /// Only a process with a context there can tell.
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Scope {
    pub label: String,
    pub bytes: u64,
}

/// A card, and what the processes that answer have of it together.
#[derive(Default, Serialize)]
pub struct CardUse {
    #[serde(flatten)]
    pub card: Card,
    pub active_bytes: u64,
    pub cached_bytes: u64,
    pub unpooled_bytes: u64,
}

impl Budget {
    /// The card's UUID, or the kind of host memory.
    pub fn place(&self) -> &str {
        self.card.as_ref().map_or(&self.budget, |card| &card.uuid)
    }

    pub fn total_bytes(&self) -> u64 {
        self.active_bytes + self.cached_bytes + self.unpooled_bytes
    }
}

impl Reading {
    /// All are asked at once, so those that are silent cost one wait together.
    pub fn take(processes: &Processes) -> Result<Self> {
        let (peers, at) = (processes.all()?, Instant::now());
        let calls: Vec<_> = peers.iter().map(|peer| (peer.pid, Call::place(peer, &Request::Reading))).collect();
        let processes = calls.into_iter().filter_map(|(pid, call)| {
            match call.and_then(|call| Ok(serde_json::from_str(&call.reply(at + PATIENCE)?)?)) {
                Ok(process) => Some(Process { pid, answers: true, ..process }),
                Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) => {
                    let program = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                    Some(Process { pid, program: program.trim_end().into(), ..Process::default() })
                }
                Err(_) => None,
            }
        });
        Ok(Self::of(at, processes.collect()))
    }

    pub fn of(at: Instant, processes: Vec<Process>) -> Self {
        let mut cards = BTreeMap::<&str, CardUse>::new();
        for budget in processes.iter().flat_map(|process| &process.budgets) {
            let Some(card) = &budget.card else { continue };
            let sum = cards.entry(&card.uuid).or_default();
            sum.card = Card { free_bytes: card.free_bytes.or(sum.card.free_bytes), ..card.clone() };
            sum.active_bytes += budget.active_bytes;
            sum.cached_bytes += budget.cached_bytes;
            sum.unpooled_bytes += budget.unpooled_bytes;
        }
        Self { at, cards: cards.into_values().collect(), processes }
    }

    pub fn budgets(&self) -> impl Iterator<Item = (&Process, &Budget)> {
        self.processes.iter().flat_map(|process| process.budgets.iter().map(move |budget| (process, budget)))
    }
}
