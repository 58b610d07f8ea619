//! What the operating system knows about a process. Linux with glibc only.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Names the one measurement that a child process is to make.
const JOB: &str = "COMPARE_JOB";

/// Resident bytes of data. Pages of the program's code are left out.
pub fn resident_bytes(pid: u32) -> Result<u64> {
    // Unlike `status`, this file is counted from the page tables when it is read.
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:"));
    let kib = line.and_then(|line| line.split_whitespace().next());
    Ok(kib.context("no resident size in smaps_rollup")?.parse::<u64>()? << 10)
}

/// User and system time of all the threads that a process has had.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?.now()?.into())
}

/// Gives freed heap back, so that the next store does not inherit the last one's warm pages.
pub fn trim_heap() {
    // SAFETY: `malloc_trim` has no preconditions and takes the allocator's locks itself.
    unsafe { libc::malloc_trim(0) };
}

/// Whether this process was started by [`in_fresh_process`].
pub(crate) fn job() -> Option<String> {
    env::var(JOB).ok()
}

/// Runs this same command line again with `job` set, and returns the numbers that it prints.
pub(crate) fn in_fresh_process(job: &str) -> Result<Vec<f64>> {
    let mut command = Command::new(env::current_exe()?);
    let text = output(command.args(env::args_os().skip(1)).env(JOB, job))?;
    Ok(text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

/// What `command` prints, if it succeeds.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{} failed: {}", program.display(), output.status);
    Ok(String::from_utf8(output.stdout)?)
}
