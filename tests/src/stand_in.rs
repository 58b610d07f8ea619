//! A server on loopback whose answers a test writes.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use shardis_servers::Reply;

/// Listens until the process ends. `accept` makes, for each connection, the function that answers its requests.
pub fn listen<F>(accept: impl Fn() -> F + Send + 'static) -> SocketAddr
where
    F: FnMut(&[&[u8]]) -> Vec<u8> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut answer = accept();
            stream.set_nodelay(true).unwrap();
            std::thread::spawn(move || {
                let mut requests = BufReader::new(&stream);
                while let Ok(request) = Reply::read(&mut requests) {
                    let words: Vec<_> = request.items().iter().map(Reply::text).collect();
                    let _ = (&stream).write_all(&answer(&words));
                }
            });
        }
    });
    address
}
