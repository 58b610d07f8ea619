#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod batch;
mod files;
mod folder;
mod fs;
mod log;
mod log_file;
mod manifest;
mod open;
mod prepare;
mod replay;
mod rewrite;
mod sources;

pub use files::{load_rdb, save_rdb};
pub use folder::{Folder, Fsync, LogStatus, Settings};
pub use fs::{Disk, File, FileSystem, Lock};
pub use open::{Replayer, load_folder};
pub use replay::{Apply, TornTail};
pub use shardis_rdb::Skipped;
