//! The cards behind this process's devices, and where it stands among the other processes on them.

use std::path::PathBuf;

use once_cell::sync::OnceCell;

use crate::base::sync::Mutex;
use crate::base::{Device, MOST_DEVICES, PerProcess, Result, rank};
use crate::control::{Folder, Peer};
use crate::driver::driver;
use crate::options::{CONTROL, CONTROL_DIR};
use crate::pool::order::gate::is_watched;

struct Uuids([OnceCell<String>; MOST_DEVICES]);

impl Default for Uuids {
    fn default() -> Self {
        Self(std::array::from_fn(|_| OnceCell::new()))
    }
}

static UUIDS: PerProcess<Uuids> = PerProcess::new();
static OWN: PerProcess<Mutex<Option<Peer>, rank::Leaf>> = PerProcess::new();

/// A device's number depends on `CUDA_VISIBLE_DEVICES`, so processes speak of UUIDs. The device must be poolable.
pub fn uuid(device: Device) -> Result<&'static str> {
    UUIDS.get().0[device.0 as usize].get_or_try_init(|| driver()?.uuid(device)).map(String::as_str)
}

/// The devices whose UUID has been asked for.
pub fn known() -> impl Iterator<Item = (Device, &'static str)> {
    (0..).map(Device).zip(&UUIDS.get().0).filter_map(|(device, uuid)| Some((device, uuid.get()?.as_str())))
}

/// A set-user-id program takes no orders, and makes no files where its caller says.
pub fn is_control_on() -> bool {
    // SAFETY: it has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    !is_privileged && if CONTROL.is_auto() { is_watched() } else { CONTROL.is_on() }
}

pub fn folder() -> PathBuf {
    Folder::path(&CONTROL_DIR.text())
}

/// Notes the name under which this process listens.
pub fn note_own(peer: Option<Peer>) {
    *OWN.get().lock() = peer;
}

/// This user's other pooled processes on a card.
pub fn neighbours(uuid: &str) -> Vec<Peer> {
    let mut peers = Folder::open(&folder()).map(|folder| folder.peers_with(uuid)).unwrap_or_default();
    let own = OWN.get().lock();
    peers.retain(|peer| Some(peer) != own.as_ref());
    peers
}
