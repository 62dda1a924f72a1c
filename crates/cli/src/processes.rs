//! Finds this user's pooled processes, and asks them.

use std::io::ErrorKind;
use std::path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use cudapool::control::{Call, Folder, Peer, Request};

/// Enough for a trim that waits for kernels, and for the snapshot of millions of blocks.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct Processes {
    /// The folder of the processes' sockets [default: /tmp/cudapool-UID]
    #[arg(long, env = "CUDAPOOL_CONTROL_DIR", value_name = "FOLDER", hide_env_values = true)]
    control_dir: Option<String>,
}

impl Processes {
    /// By process id.
    pub fn all(&self) -> Result<Vec<Peer>> {
        let path = path::absolute(Folder::path(self.control_dir.as_deref().unwrap_or_default()))?;
        let folder = match Folder::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            folder => folder.with_context(|| format!("cannot use the folder {}", path.display()))?,
        };
        folder.sweep();
        let mut peers = folder.peers();
        peers.sort_by_key(|peer| peer.pid);
        Ok(peers)
    }

    pub fn ask(&self, pid: u32, request: &Request) -> Result<String> {
        let is_alive = |peer: &Peer| peer.pid == pid && peer.is_listening();
        let peer = match &self.all()?.into_iter().filter(is_alive).collect::<Vec<_>>()[..] {
            [peer] => peer.clone(),
            [] if !path::Path::new(&format!("/proc/{pid}")).exists() => bail!("there is no process {pid}"),
            [] => bail!(
                "process {pid} cannot be reached. It must be yours, have allocated, and have CONTROL on, as it is under \
                 `cudapool run` and in Python. `cudapool top` lists those that can"
            ),
            _ => bail!("several processes have the id {pid}: give each container its own CUDAPOOL_CONTROL_DIR"),
        };
        let reply = Call::place(&peer, request).and_then(|call| call.reply(Instant::now() + PATIENCE));
        reply.map_err(|error| match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => anyhow!(
                "process {pid} has not answered in {} s. It may be stopped, or waiting for its kernels",
                PATIENCE.as_secs()
            ),
            ErrorKind::NotFound | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                anyhow!("process {pid} ended before it answered")
            }
            _ => anyhow!("process {pid}: {error}"),
        })
    }
}

/// Another process chose the text, so it must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
