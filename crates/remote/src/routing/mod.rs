//! Getting each request to the server that has its keys. Each module uses only those before it.

pub(crate) mod slot;

pub(crate) mod topology;

mod cursors;

pub(crate) mod servers;

pub(crate) mod delivery;

mod translation;

mod spread;

mod exchange;
