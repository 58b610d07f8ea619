//! Talking to one server. Each module uses only those before it.

mod tls;

pub(crate) mod url;

pub(crate) mod replies;

pub(crate) mod errors;

pub(crate) mod framing;

pub(crate) mod parcel;

pub(crate) mod node;
