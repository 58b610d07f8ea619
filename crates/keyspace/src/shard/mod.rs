//! What one lock guards, and the gate that every change passes.

pub(crate) mod call;
pub(crate) mod db;
pub(crate) mod place;
pub(crate) mod slot;
pub(crate) mod state;
