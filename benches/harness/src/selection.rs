//! Which cells and peers a run covers.

use anyhow::{Result, bail, ensure};

use crate::{Contender, Kind};

/// A filter over cell names such as `get/2m/1t/small`.
#[derive(Clone, Debug, clap::Args)]
pub struct Cells {
    /// Parts that a cell's name must all have; commas separate alternatives (`get,mget 10k 1t`).
    #[arg(value_name = "PART")]
    parts: Vec<String>,
}

impl Cells {
    /// The cells that pass the filter. It is an error when none does.
    pub fn pick<C: ToString>(&self, all: impl IntoIterator<Item = C>) -> Result<Vec<C>> {
        let (picked, rest): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|cell| self.admit(&cell.to_string()));
        let names: Vec<_> = rest.iter().map(C::to_string).collect();
        ensure!(!picked.is_empty(), "no cell matches; the cells are:\n{}", names.join("\n"));
        Ok(picked)
    }

    fn admit(&self, name: &str) -> bool {
        let has = |wanted| name.split('/').any(|part| part == wanted);
        self.parts.iter().flat_map(|parts| parts.split('/')).all(|part| part.split(',').any(has))
    }
}

/// A filter over cells and peers.
#[derive(Clone, Debug, clap::Args)]
pub struct Selection {
    /// Which cells.
    #[command(flatten)]
    pub cells: Cells,
    /// Peers by name or kind (`library`, `map`, `server`), or `all`, or `none`.
    #[arg(long, short, value_delimiter = ',')]
    peers: Vec<String>,
}

impl Selection {
    /// `ours`, then the chosen peers. `default` applies when `--peers` is absent.
    pub(crate) fn contenders<Open: Copy>(
        &self,
        ours: Open,
        peers: &[Contender<Open>],
        default: &str,
    ) -> Result<Vec<Contender<Open>>> {
        let default = [default.to_owned()];
        let wanted = if self.peers.is_empty() { &default[..] } else { &self.peers };
        let names = |peer: &Contender<Open>, word: &str| {
            [peer.name, peer.kind.name(), "all"].contains(&word)
        };
        for word in wanted.iter().filter(|word| !["none", Kind::Ours.name()].contains(&&***word)) {
            if !peers.iter().any(|peer| names(peer, word)) {
                let known: Vec<_> = peers.iter().map(|peer| peer.name).collect();
                bail!("no peer is called {word}; the peers are {}", known.join(", "));
            }
        }
        let chosen = peers.iter().filter(|peer| wanted.iter().any(|word| names(peer, word)));
        Ok([Contender::ours(ours)].into_iter().chain(chosen.copied()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_needs_one_alternative_of_every_part() {
        let cells = Cells { parts: vec!["get,mget".into(), "10k/1t".into()] };
        let all = ["get/10k/1t", "get-ttl/10k/1t", "mget/10k/1t", "get/10k/2t"];
        assert_eq!(cells.pick(all).unwrap(), ["get/10k/1t", "mget/10k/1t"]);
        assert!(cells.pick(["insert/2m/1t"]).is_err());
    }
}
