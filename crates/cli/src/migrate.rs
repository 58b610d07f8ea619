//! `shardis migrate`: copies data between files, folders and servers.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use shardis::error::FileProblem;
use shardis::migration::{MigrateError, Migration, Side as MigrationSide};
use shardis::{Error, Fsync, MigrateOptions, Remote, Store, migrate};

use crate::is_url;

/// Copy all keys from one place to another, and compare the two
///
/// Each place is an RDB file, a data folder, or a URL such as redis://host:6379 or
/// redis+sentinel://host:26379/group. A path that does not exist yet becomes a file if it ends in
/// .rdb, and a folder otherwise.
#[derive(clap::Args)]
pub struct Migrate {
    /// The source, which is only read
    #[arg(env = "SHARDIS_FROM", hide_env_values = true)]
    from: String,
    /// The destination
    #[arg(env = "SHARDIS_TO", hide_env_values = true)]
    to: String,
    /// Replace keys that the destination already has with different contents
    #[arg(long)]
    overwrite: bool,
    /// Copy only the keys that match this glob, such as 'session:*'
    #[arg(long = "match", visible_alias = "pattern", value_name = "GLOB")]
    pattern: Option<String>,
    /// Say what would be copied, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip and list what shardis does not support, such as modules' data and functions
    #[arg(long)]
    skip_unsupported: bool,
}

impl Migrate {
    pub fn run(self) -> Result<()> {
        let migration = if is_url(&self.from) {
            self.send(&Remote::connect(&self.from).context("cannot read the source")?)?
        } else {
            self.send(&self.load_source()?)?
        };
        for db in &migration.dbs_left {
            eprintln!(
                "warning: database {db} was not copied, since the destination names one database"
            );
        }
        migration.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        match self.dry_run {
            true => println!(
                "would copy {} keys; {} are already the same on both sides",
                migration.copied, migration.compared
            ),
            false => println!(
                "copied {} keys; {} are the same on both sides",
                migration.copied, migration.compared
            ),
        }
        let left_out = migration.warnings.iter().filter(|warning| !warning.was_copied).count();
        ensure!(
            left_out == 0 || self.skip_unsupported,
            "{left_out} keys could not be copied; --skip-unsupported accepts that"
        );
        Ok(())
    }

    fn load_source(&self) -> Result<Store> {
        if !self.skip_unsupported {
            return crate::load(self.from.as_ref()).map_err(|error| match &error {
                Error::File(file) if matches!(file.problem, FileProblem::Unsupported(_)) => {
                    anyhow!("{error}; --skip-unsupported leaves it out")
                }
                _ => error.into(),
            });
        }
        let (store, skipped) = crate::load_supported(self.from.as_ref())?;
        if let Some(unknown) = skipped.iter().find(|it| it.ends_reading) {
            bail!("nothing was written, since this cannot be read or listed: {unknown}");
        }
        skipped.iter().for_each(|it| eprintln!("skipped: {it}"));
        Ok(store)
    }

    fn send(&self, from: &impl MigrationSide) -> Result<Migration> {
        let path = Path::new(&self.to);
        if is_url(&self.to) {
            self.copy(from, &Remote::connect(&self.to).context("cannot reach the destination")?)
        } else if self.dry_run {
            let is_new =
                !path.exists() || path.read_dir().is_ok_and(|mut files| files.next().is_none());
            self.copy(from, &if is_new { Store::new() } else { crate::load(path)? })
        } else if path.is_file() || !path.exists() && path.extension().is_some_and(|it| it == "rdb")
        {
            let store = if path.exists() { crate::load(path)? } else { Store::new() };
            let migration = self.copy(from, &store)?;
            store.save_rdb(path)?;
            // Verify the file: read it back, and check that a migration into that copy finds
            // nothing to add.
            let again = migrate(&store, &crate::load(path)?, MigrateOptions::default(), |_| {})?;
            ensure!(again.copied == 0, "{} does not read back as it was written", path.display());
            Ok(migration)
        } else {
            let store = Store::builder().persist(path, Fsync::EverySecond).open()?;
            let migration = self.copy(from, &store)?;
            store.sync()?;
            Ok(migration)
        }
    }

    fn copy(&self, from: &impl MigrationSide, to: &impl MigrationSide) -> Result<Migration> {
        let style =
            ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len} keys")?;
        let bar = ProgressBar::no_length().with_style(style);
        let mut options = MigrateOptions::default().overwrite(self.overwrite).dry_run(self.dry_run);
        options.pattern = self.pattern.as_deref().map(Into::into);
        let outcome = migrate(from, to, options, |progress| {
            bar.set_message(format!("{:?}", progress.phase));
            bar.set_length(progress.total as u64);
            bar.set_position(progress.done as u64);
        });
        bar.finish_and_clear();
        match outcome {
            Err(error @ (MigrateError::WouldOverwrite { .. } | MigrateError::Differs { .. }))
                if !self.overwrite =>
            {
                bail!("{error}; --overwrite replaces them")
            }
            outcome => Ok(outcome?),
        }
    }
}
