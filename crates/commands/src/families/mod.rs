//! The commands, a file for each family.

pub(crate) mod bitfield;
pub(crate) mod bitmap;
pub(crate) mod blocking;
pub(crate) mod bloom;
pub(crate) mod counter;
pub(crate) mod dump;
pub(crate) mod geo;
pub(crate) mod hash;
pub(crate) mod hash_expiry;
pub(crate) mod hyperloglog;
pub(crate) mod key;
pub(crate) mod lcs;
pub(crate) mod list;
pub(crate) mod scan;
pub(crate) mod set;
pub(crate) mod sort;
pub(crate) mod stream;
pub(crate) mod string;
pub(crate) mod zset;
pub(crate) mod zset_algebra;
pub(crate) mod zset_range;
