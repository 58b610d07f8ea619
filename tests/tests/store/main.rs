//! Tests of a store that need no socket. They share one program, since each program compiles every command anew.

mod blocking;
mod collections;
mod concurrency;
mod crashes;
mod folders;
mod full_store;
mod keyspace;
mod limits;
mod linearizability;
mod log;
mod real_files;
mod recipes;
mod snapshots;
mod streams;
mod transactions;
mod wire;
