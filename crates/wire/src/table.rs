//! Finding a command by its name.

use std::ops::Deref;

use ahash::AHashMap;

use crate::args::{Args, is, keyword};
use crate::failure::{Failure, printed};
use crate::spec::Spec;

/// A command, with a handler of type `H`.
#[derive(Clone, Copy)]
pub struct Entry<H> {
    /// What is declared of the command.
    pub spec: Spec,
    /// Parses a request, runs it and writes the reply.
    pub handler: H,
}

impl<H> Deref for Entry<H> {
    type Target = Spec;

    #[inline]
    fn deref(&self) -> &Spec {
        &self.spec
    }
}

/// Commands and their subcommands, by name.
pub struct Table<H> {
    entries: Vec<Entry<H>>,
    /// For each entry, Redis's name for its group.
    groups: Vec<&'static str>,
    /// For each command, its index in `entries` and those of its subcommands.
    by_name: AHashMap<&'static [u8], (usize, Vec<usize>)>,
}

impl<H> Table<H> {
    /// Indexes commands, each with the name of its group. A command must come before its
    /// subcommands.
    pub fn new(commands: impl Iterator<Item = (&'static str, Entry<H>)>) -> Self {
        let (groups, entries): (Vec<_>, Vec<Entry<H>>) = commands.unzip();
        let mut by_name = AHashMap::<_, (_, Vec<_>)>::new();
        for (index, entry) in entries.iter().enumerate() {
            match entry.name.split_once('|') {
                Some((parent, _)) => {
                    by_name.get_mut(parent.as_bytes()).expect("the parent came first").1.push(index)
                }
                None => _ = by_name.insert(entry.name.as_bytes(), (index, Vec::new())),
            }
        }
        Self { entries, groups, by_name }
    }

    /// Every command and subcommand.
    pub fn all(&self) -> &[Entry<H>] {
        &self.entries
    }

    /// Every top-level command, without the subcommands.
    pub fn commands(&self) -> impl Iterator<Item = &Entry<H>> {
        self.entries.iter().filter(|entry| !entry.name.contains('|'))
    }

    /// The subcommands of a command.
    pub fn subcommands(&self, parent: &Spec) -> impl Iterator<Item = &Entry<H>> {
        let indexes = self.by_name.get(parent.name.as_bytes()).map_or(&[][..], |(_, it)| it);
        indexes.iter().map(|&index| &self.entries[index])
    }

    /// Redis's name for the group of a command in this table, such as `sorted-set`.
    pub fn group_of(&self, spec: &Spec) -> &'static str {
        let index = self.entries.iter().position(|entry| entry.name == spec.name);
        self.groups[index.expect("the command is in this table")]
    }

    /// The entry for a request, whatever its number of arguments.
    #[inline]
    pub fn find(&self, args: Args<'_>) -> Option<&Entry<H>> {
        let (index, subcommands) = self.by_name.get(&*keyword(args[0]))?;
        let command = &self.entries[*index];
        if subcommands.is_empty() || args.len() == 1 {
            return Some(command);
        }
        let mut subcommands = subcommands.iter().map(|&index| &self.entries[index]);
        subcommands.find(|it| is(args[1], &it.name[command.name.len() + 1..]))
    }

    /// The error for a request for which [`Self::find`] found nothing.
    pub fn unknown(&self, args: Args<'_>) -> Failure {
        if let Some(parent) = self.find(&args[..1]) {
            let advice = format!("'. Try {} HELP.", parent.name.to_uppercase());
            return Failure::about("ERR unknown subcommand '", printed(args[1], 128), &advice);
        }
        let mut quoted = Vec::new();
        for arg in &args[1..] {
            let Some(room @ 1..) = 128usize.checked_sub(quoted.len()) else { break };
            quoted.extend([b"'", printed(arg, room), b"' "].concat());
        }
        let link: &[u8] = if args.len() > 1 { b"', with args beginning with: " } else { b"'" };
        Failure::Composed([b"ERR unknown command '", printed(args[0], 128), link, &quoted].concat())
    }
}
