//! The TLS listener that the API and the webhook share.

mod body;
mod listener;
mod patience;
mod peer;
mod tls;

pub use body::{Body, BodySender, Gone};
pub use listener::{Listener, Request, Response};
pub use peer::{ClientCa, Peer, Subject};
pub use tls::{ServingCertificate, TlsError, WatchedFiles, certificates_in};
