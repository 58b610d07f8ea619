//! TLS for a connection.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// The contents of the PEM files that a URL names.
#[derive(Default)]
pub(crate) struct Certificates {
    pub roots: Option<Vec<u8>>,
    pub chain: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
}

#[derive(Clone)]
pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    /// The hosts in the URL.
    seeds: Vec<String>,
}

impl Tls {
    pub fn new(
        files: Certificates,
        seeds: Vec<String>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.roots {
            Some(pem) => CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(
            deprecated,
            reason = "the other provider takes minutes to build; a program may install it first"
        )]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(
            CryptoProvider::get_default().cloned().unwrap_or_else(ring),
        )
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
        let config = match (files.chain, files.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => builder.with_client_auth_cert(
                CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_slice(&key)?,
            )?,
            _ => return Err("cert_file and key_file go together".into()),
        };
        Ok(Self { config: config.into(), seeds })
    }

    /// Connects to `host`. A Cluster or a Sentinel may announce an IP address for a server whose
    /// certificate has only a host name. So for an IP address, a certificate for any host name in
    /// the URL is accepted too.
    pub fn connect(
        &self,
        host: &str,
        dial: impl Fn() -> io::Result<TcpStream>,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let shake_hands = |name: &str| {
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            let session =
                ClientConnection::new(self.config.clone(), name).map_err(io::Error::other)?;
            let mut stream = StreamOwned::new(session, dial()?);
            while stream.conn.is_handshaking() {
                stream.conn.complete_io(&mut stream.sock)?;
            }
            Ok(stream)
        };
        let is_ip = |host: &str| host.parse::<IpAddr>().is_ok();
        shake_hands(host).or_else(|error: io::Error| {
            let may_be_misnamed = is_ip(host) && error.kind() == io::ErrorKind::InvalidData;
            let mut names = self.seeds.iter().filter(|seed| may_be_misnamed && !is_ip(seed));
            names.find_map(|name| shake_hands(name).ok()).ok_or(error)
        })
    }
}
