//! Every command through every interface, beside Redis and Valkey.

pub mod growth;
mod interfaces;
mod setting;
mod workloads;

use std::fmt;

use anyhow::{Result, ensure};
use harness::report::{self, figure};
use harness::{Cells, median, turns};

use shardis_servers::Program;

use self::interfaces::{Interface, Ours, Redis, time_kevy};
use self::setting::{SETTINGS, Setting};
use self::workloads::{UNTIMED, WORKLOADS, Workload};

const ROUNDS: usize = 3;
const OVER_PEERS: [&str; 2] = ["typed over Valkey", "typed over kevy"];
const INTERFACES: usize = Interface::ALL.len();

/// Each interface's lead over Redis, and then that of typed calls over Valkey and kevy.
type Leads = Vec<Option<f64>>;

struct Cell(&'static Workload, &'static Setting);

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0.name(), self.1.name)
    }
}

fn check_every_command_is_known() -> Result<()> {
    let mut connection = shardis::Store::new().connection();
    for name in redis::cmd("command").arg("list").query::<Vec<String>>(&mut connection)? {
        let command = name.split('|').next().unwrap_or_default();
        let mut known = WORKLOADS.iter().map(Workload::name).chain(UNTIMED.split(' '));
        ensure!(known.any(|it| it == command), "{name} has no workload");
    }
    Ok(())
}

/// Prints a cell's times, and returns the lead of each interface.
fn measure(cell: &Cell, ours: &[Ours], [redis, valkey]: &[Redis; 2]) -> Result<Leads> {
    let (plan, mut samples) = (cell.1.plan(cell.0)?, [const { Vec::new() }; INTERFACES + 4]);
    for turn in turns(ROUNDS, INTERFACES + 3) {
        let times = match ours.get(turn) {
            Some(ours) => Vec::from_iter(ours.time(&plan)?),
            None if turn == INTERFACES => Vec::from_iter(redis.time(&plan)?.into_iter().flatten()),
            None if turn == INTERFACES + 2 => Vec::from_iter(time_kevy(&plan)?),
            // Valkey lacks some options, and what it does to fill keys.
            None => {
                Vec::from_iter(valkey.time(&plan).ok().flatten().map(|[executing, _]| executing))
            }
        };
        samples[turn + usize::from(turn > INTERFACES)..]
            .iter_mut()
            .zip(times)
            .for_each(|(samples, time)| samples.push(time));
    }
    let times = samples.map(|it| (!it.is_empty()).then(|| median(it)));
    let leads = Interface::ALL
        .map(|it| Some(times[INTERFACES + usize::from(it.is_pipeline())]? / times[it as usize]?));
    let over_peers =
        [2, 3].map(|peer| Some(times[INTERFACES + peer]? / times[Interface::Typed as usize]?));
    let leads = [&leads[..], &over_peers].concat();
    let figures =
        times.into_iter().chain(leads.clone()).map(|it| it.map(figure).unwrap_or_default());
    report::row(&[cell.to_string()].into_iter().chain(figures).collect::<Vec<_>>());
    Ok(leads)
}

pub fn run(cells: &Cells) -> Result<()> {
    check_every_command_is_known()?;
    let all = SETTINGS.iter().flat_map(|setting| WORKLOADS.iter().map(move |it| Cell(it, setting)));
    let cells = cells.pick(all.filter(|cell| cell.1.suits(cell.0)))?;
    let names = Interface::ALL.map(Interface::name);
    let columns = [
        &["cell"][..],
        &names,
        &["Redis executes", "Redis pipelined", "Valkey executes", "kevy"],
        &names,
        &OVER_PEERS,
    ]
    .concat();
    let mut all_leads = Vec::new();
    for cells in cells.chunk_by(|a, b| a.1.name == b.1.name) {
        let setting = cells[0].1;
        let ours = Interface::ALL.into_iter().map(|it| Ours::open(it, setting));
        let (ours, redis) = (
            ours.collect::<Result<Vec<_>>>()?,
            [Redis::start(&Program::Redis, setting)?, Redis::start(&Program::Valkey, setting)?],
        );
        report::head(&format!("{}: nanoseconds a call, then leads", setting.name), &columns);
        let leads = cells.iter().map(|cell| measure(cell, &ours, &redis));
        let leads = leads.collect::<Result<Vec<_>>>()?;
        summarise(setting.name, cells, &leads);
        all_leads.extend(leads);
    }
    summarise("All", &cells, &all_leads);
    Ok(())
}

fn summarise(label: &str, cells: &[Cell], leads: &[Leads]) {
    let names: Vec<_> = cells.iter().map(Cell::to_string).collect();
    for (at, interface) in
        Interface::ALL.map(Interface::name).into_iter().chain(OVER_PEERS).enumerate()
    {
        let named = names.iter().zip(leads).filter_map(|(name, it)| Some((&**name, it[at]?)));
        report::summarise(&format!("{label}, {interface}"), &named.collect::<Vec<_>>());
    }
}
