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

pub use files::{load_rdb, save_rdb};
pub use folder::{Folder, Fsync, LogStatus, Settings};
pub use fs::{Disk, File, FileSystem};
pub use open::load_folder;
pub use replay::{Apply, TornTail};
