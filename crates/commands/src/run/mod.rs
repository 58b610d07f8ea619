//! Running commands: on a store or a server, alone, in batches and in transactions.

pub(crate) mod arena;
pub(crate) mod asynchronous;
pub(crate) mod backend;
pub(crate) mod batch;
pub(crate) mod link;
pub(crate) mod pop;
pub(crate) mod queued;
pub(crate) mod transaction;
