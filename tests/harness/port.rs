//! Loopback ports that no other test, in any process, will pick.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below every common ephemeral range, so no outgoing connection takes a port while its server
/// is starting or restarting.
const RANGE: Range<u16> = 15_000..30_000;

/// A TCP port, reserved until this is dropped.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number serves as a machine-wide lock that dies with its holder.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000)
            .find_map(|_| {
                let number = fastrand::u16(RANGE);
                let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
                // It doesn't listen, or a process that forks now would block the port until it execs.
                let probe = TcpSocket::new_v4().unwrap();
                probe.set_reuseaddr(true).unwrap();
                probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
                Some(Self { number, _lock })
            })
            .expect("no free port on loopback")
    }
}
