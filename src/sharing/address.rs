//! Where an exporter listens. The name is abstract, so it needs no folder and vanishes with its process.

use std::io;

use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;

/// The number is the protocol's version.
const PREFIX: &str = "cudapool-ipc-1";

pub fn address(port: u16) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{PREFIX}.{}.{port}", geteuid().as_raw()).as_bytes())?)
}
