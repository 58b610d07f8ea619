//! A blocking, pipelining connection.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::reply::{self, Reply};

/// Turns a server that hangs into an error.
const TIMEOUT: Duration = Duration::from_secs(20);

/// One connection. Commands wait in a buffer until a reply is asked for.
#[derive(Debug)]
pub struct Client {
    stream: BufReader<TcpStream>,
    unsent: Vec<u8>,
    scratch: Vec<u8>,
}

impl Client {
    /// Connects to a server that the caller started.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let stream = BufReader::with_capacity(1 << 16, stream);
        Ok(Self { stream, unsent: Vec::new(), scratch: Vec::new() })
    }

    /// Adds a command to the pipeline.
    pub fn queue<A: AsRef<[u8]>>(&mut self, command: impl AsRef<[A]>) {
        self.header(b'*', command.as_ref().len());
        for arg in command.as_ref() {
            self.header(b'$', arg.as_ref().len());
            self.unsent.extend_from_slice(arg.as_ref());
            self.unsent.extend_from_slice(b"\r\n");
        }
    }

    fn header(&mut self, marker: u8, len: usize) {
        self.unsent.push(marker);
        self.unsent.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
        self.unsent.extend_from_slice(b"\r\n");
    }

    /// Sends the queued commands.
    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(&self.unsent)?;
        self.unsent.clear();
        Ok(())
    }

    /// Reads the next reply.
    pub fn read(&mut self) -> io::Result<Reply> {
        self.flush()?;
        Reply::read(&mut self.stream)
    }

    /// Reads the next RESP2 reply without allocating, and lends the text of each string and number
    /// in it to `visit`. An error reply is an `Err`.
    pub fn skim(&mut self, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        self.flush()?;
        reply::skim(&mut self.stream, &mut self.scratch, &mut visit)
    }

    /// Sends one command and reads one reply.
    pub fn call<A: AsRef<[u8]>>(&mut self, command: impl AsRef<[A]>) -> io::Result<Reply> {
        self.queue(command);
        self.read()
    }
}
