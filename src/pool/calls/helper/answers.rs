//! What the helper does for each request.

use std::time::{Duration, Instant};

use super::{late_trace, reading};
use crate::base::{Device, Kind, Result, Size, invalid};
use crate::control::{Holding, Reply, Request};
use crate::options::{self, names_a_file};
use crate::pool::calls::snapshot;
use crate::pool::policy::give_way::{enforce_limits_in_a_lull, give_way, spare};
use crate::pool::policy::neighbours::FOR_MEMORY;
use crate::pool::policy::settings::change_option;
use crate::pool::registry::cards;
use crate::pool::store::budget::{Account, budgets};

/// How long it waits for the program's kernels, before it gives back only what needs no wait.
const FOR_KERNELS: Duration = FOR_MEMORY.usual.saturating_sub(Duration::from_secs(1));
const FOR_KERNELS_AT_EXIT: Duration = Duration::from_millis(100);

pub fn answer(request: Request) -> Reply {
    let answer = match request {
        Request::Reading => Ok(reading::reading().to_string()),
        Request::Snapshot => Ok(snapshot::of_everything()),
        Request::Trim => trim(&budgets().map(|budget| budget.account).collect::<Vec<_>>(), FOR_KERNELS, |_| true),
        Request::Set(name, value) => set(&name, &value),
        Request::Holding(card) => account_of(&card).map(|account| holding(&[account], is_on_card).text()),
        Request::GiveWay(card) => account_of(&card).and_then(|it| trim(&[it], FOR_KERNELS, is_on_card)),
        Request::Leave(card) => account_of(&card).and_then(|it| trim(&[it], FOR_KERNELS_AT_EXIT, is_on_card)),
    };
    answer.map_err(|error| error.to_string())
}

fn is_on_card(kind: Kind) -> bool {
    !kind.host_can_touch()
}

fn account_of(card: &str) -> Result<Account> {
    let device: Option<Device> = cards::known().find(|known| known.1 == card).map(|known| known.0);
    device.map(Account::Device).filter(|it| it.opened().is_some()).ok_or_else(|| invalid("it has no pool on that card"))
}

fn holding(accounts: &[Account], kinds: fn(Kind) -> bool) -> Holding {
    Holding {
        given: 0,
        spare: accounts.iter().map(|&account| spare(account, kinds).0).sum(),
        held: accounts.iter().map(|account| account.budget().held().0).sum(),
        program: reading::program().into(),
    }
}

fn trim(accounts: &[Account], patience: Duration, kinds: fn(Kind) -> bool) -> Result<String> {
    let given: Size =
        accounts.iter().map(|&account| give_way(account, Instant::now() + patience)).sum::<Result<_>>()?;
    Ok(Holding { given: given.0, ..holding(accounts, kinds) }.text())
}

fn set(name: &str, value: &str) -> Result<String> {
    let option = options::find(name)?;
    if std::ptr::eq(option, &options::TRACE) && names_a_file(value) {
        return late_trace::begin(value).map(|path| path.display().to_string());
    }
    let deadline = Instant::now() + FOR_KERNELS;
    change_option(option, value, |budget| enforce_limits_in_a_lull(budget, deadline)).map(|()| option.text())
}
