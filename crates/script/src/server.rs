//! The interface through which a running script calls the server.

use scoped_tls_hkt::scoped_thread_local;
use shardis_resp::Protocol;

/// Answers a script's commands.
pub trait Server {
    /// Runs a command, and returns its one reply in [`Self::protocol`].
    fn call(&mut self, args: &[&[u8]]) -> &[u8];

    /// Whether there is such a command.
    fn knows(&self, args: &[&[u8]]) -> bool;

    /// The protocol that the script has asked for. It starts as RESP2.
    fn protocol(&mut self) -> &mut Protocol;

    /// Returns the reason why the script must stop, if any. It is called at each loop iteration and
    /// function call. Once it has returned a reason, it must keep returning one.
    fn interruption(&mut self) -> Option<&'static str>;
}

scoped_thread_local!(
    /// The server of the script that this thread is running.
    pub(crate) static mut SERVER: for<'a> &'a mut (dyn Server + 'a)
);
