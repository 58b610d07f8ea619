//! Parsing a connection URL. No error quotes the URL, since it may contain a password.
//!
//! ```text
//! redis[s]://[[user]:password@]host[:port][,host[:port]..][/db][?options]
//! redis[s]+sentinel://[[user]:password@]host[:port][,host[:port]..]/name[/db][?options]
//! ```
//! `valkey` may stand for `redis`.

use std::time::Duration;

use shardis_keyspace::{FileError, RemoteError, Result};

use super::tls::{Certificates, Tls};

pub(crate) type Address = (String, u16);

#[derive(Clone, Default)]
pub(crate) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub seeds: Vec<Address>,
    /// The name of a Sentinel group.
    pub group: Option<String>,
    pub login: Login,
    pub sentinel_login: Login,
    pub db: usize,
    pub tls: Option<Tls>,
    pub timeout: Duration,
    pub retry_for: Duration,
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| RemoteError::BadUrl("a part is not UTF-8"))?.into())
}

pub(crate) fn address(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (text, default_port),
    };
    Some((host.trim_matches(['[', ']']).into(), port))
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self> {
        let bad = RemoteError::BadUrl;
        let (scheme, rest) =
            url.trim().split_once("://").ok_or(bad("it does not start with redis://"))?;
        let (base, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        if !["redis", "rediss", "valkey", "valkeys"].contains(&base)
            || !["", "sentinel"].contains(&kind)
        {
            return Err(bad(
                "its scheme is not redis, rediss, valkey or valkeys, alone or with +sentinel",
            )
            .into());
        }
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Part of the password would otherwise be taken for a host, and be shown in an error.
        if path.contains('@') || options.contains('@') {
            return Err(bad("write / ? and @ in a password as %2F %3F and %40").into());
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or(("", login));
        let given = |text: &str| (!text.is_empty()).then(|| decoded(text)).transpose();
        let default_port = if kind == "sentinel" { 26379 } else { 6379 };
        let seeds = hosts
            .split(',')
            .map(|it| address(it, default_port).filter(|(host, _)| !host.is_empty()));
        let (group, db) = match kind {
            "sentinel" => path.split_once('/').unwrap_or((path, "")),
            _ => ("", path),
        };
        let mut settings = Self {
            seeds: seeds.collect::<Option<_>>().ok_or(bad("a host or a port is malformed"))?,
            group: given(group)?,
            login: Login { user: given(user)?, password: given(password)? },
            sentinel_login: Login::default(),
            db: given(db)?
                .map_or(Ok(0), |db| db.parse().map_err(|_| bad("its database is no number")))?,
            tls: None,
            timeout: Duration::from_secs(5),
            retry_for: Duration::from_secs(15),
        };
        if kind == "sentinel" && settings.group.is_none() {
            return Err(bad("it does not name the Sentinel group after the hosts").into());
        }
        let mut certificates = matches!(base, "rediss" | "valkeys").then(Certificates::default);
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            settings.set(name, decoded(value)?, certificates.as_mut())?;
        }
        let hosts = settings.seeds.iter().map(|(host, _)| host.clone()).collect();
        let tls = certificates.map(|files| Tls::new(files, hosts)).transpose();
        settings.tls = tls.map_err(|error| RemoteError::BadCertificate(error.to_string()))?;
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: String, tls: Option<&mut Certificates>) -> Result<()> {
        let bad = RemoteError::BadUrl;
        let time =
            || value.parse().map(Duration::from_millis).map_err(|_| bad("a time is no number"));
        let read = || std::fs::read(&value).map_err(|error| FileError::new(value.as_ref(), error));
        match (name, tls) {
            ("timeout_ms", _) => self.timeout = time()?.max(Duration::from_millis(1)),
            ("retry_ms", _) => self.retry_for = time()?,
            ("sentinel_user", _) => self.sentinel_login.user = Some(value),
            ("sentinel_password", _) => self.sentinel_login.password = Some(value),
            ("ca_file", Some(tls)) => tls.roots = Some(read()?),
            ("cert_file", Some(tls)) => tls.chain = Some(read()?),
            ("key_file", Some(tls)) => tls.key = Some(read()?),
            _ => return Err(bad("an option is unknown, or needs rediss://").into()),
        }
        Ok(())
    }
}
