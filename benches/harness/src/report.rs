//! Markdown tables, printed a row at a time so that an interrupted run still shows its cells.

use std::fmt::Display;

use crate::{Contender, Kind};

/// Prints a title and the head of a table whose first column is text and the rest numbers.
pub fn head(title: &str, columns: &[impl Display]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

/// Prints one row of a table.
pub fn row(cells: &[impl Display]) {
    println!("|{}", cells.iter().map(|cell| format!(" {cell} |")).collect::<String>());
}

/// `value` to three significant digits, or more when it has more before the point.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    if value == 0.0 { "0".into() } else { format!("{value:.decimals$}") }
}

/// The mean of ratios.
pub fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

/// Prints the mean of the leads in some named cells, if there are any.
pub fn summarise(label: &str, leads: &[(&str, f64)]) {
    let Some((cell, least)) = leads.iter().min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
    println!(
        "\n{label}: geometric mean **{}x** over {} cells, {} behind, least {}x in `{cell}`.",
        figure(geometric_mean(leads.iter().map(|lead| lead.1))),
        leads.len(),
        leads.iter().filter(|lead| lead.1 < 1.0).count(),
        figure(*least),
    );
}

/// Which way a figure is good.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Better {
    Higher,
    Lower,
}

/// A table with a column for each contender, shardis first, and one for its lead over the best peer
/// of each kind. A lead above 1 is in shardis's favour, whichever way the figures run.
#[derive(Debug)]
pub(crate) struct Comparison {
    better: Better,
    contenders: Vec<Kind>,
    rivals: Vec<Kind>,
    leads: Vec<Lead>,
}

#[derive(Debug)]
struct Lead {
    cell: String,
    over: Kind,
    ratio: f64,
}

impl Comparison {
    pub(crate) fn start<Open>(title: &str, better: Better, contenders: &[Contender<Open>]) -> Self {
        let kinds: Vec<_> = contenders.iter().map(|contender| contender.kind).collect();
        let mut rivals = kinds.clone();
        rivals.dedup();
        rivals.retain(|&kind| kind != Kind::Ours);

        let mut columns = vec!["cell".to_owned()];
        columns.extend(contenders.iter().map(|contender| contender.name.to_owned()));
        columns.extend(rivals.iter().map(|kind| format!("lead over best {}", kind.name())));
        head(title, &columns);
        Self { better, contenders: kinds, rivals, leads: Vec::new() }
    }

    /// Prints a cell. `None` stands for a contender that does not take part in it.
    pub(crate) fn row(&mut self, cell: impl Display, figures: &[Option<f64>]) {
        let mut cells = vec![cell.to_string()];
        cells.extend(figures.iter().map(|value| value.map(figure).unwrap_or_default()));
        for &over in &self.rivals {
            let of_kind = figures.iter().zip(&self.contenders).filter(|(_, kind)| **kind == over);
            let ratios = of_kind.filter_map(|(&theirs, _)| match self.better {
                Better::Higher => Some(figures[0]? / theirs?),
                Better::Lower => Some(theirs? / figures[0]?),
            });
            let ratio = ratios.min_by(f64::total_cmp);
            cells.push(ratio.map(|ratio| figure(ratio) + "x").unwrap_or_default());
            self.leads.extend(ratio.map(|ratio| Lead { cell: cell.to_string(), over, ratio }));
        }
        row(&cells);
    }

    /// Prints the mean lead over one kind of peer in the cells that `include` admits, if any.
    pub(crate) fn summarise(&self, label: &str, over: Kind, include: impl Fn(&str) -> bool) {
        let leads = self.leads.iter().filter(|lead| lead.over == over && include(&lead.cell));
        summarise(label, &leads.map(|lead| (&*lead.cell, lead.ratio)).collect::<Vec<_>>());
    }
}

/// Rates as a row of millions a second.
pub(crate) fn millions(rates: impl IntoIterator<Item = f64>) -> Vec<Option<f64>> {
    rates.into_iter().map(|rate| Some(rate / 1e6)).collect()
}

/// A count as a part of a cell's name: `500`, `10k`, `1.4m`.
pub(crate) fn short(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        1000..1_000_000 => format!("{}k", count as f64 / 1e3),
        _ => format!("{}m", count as f64 / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_is_over_the_best_peer_whichever_way_is_better() {
        let peer = Contender { name: "peer", kind: Kind::Library, open: () };
        for (better, lead) in [(Better::Higher, 2.0), (Better::Lower, 0.25)] {
            let mut table = Comparison::start("", better, &[Contender::ours(()), peer, peer, peer]);
            table.row("cell", &[Some(8.0), Some(4.0), None, Some(2.0)]);
            assert_eq!(table.leads[0].ratio, lead);
        }
        assert_eq!(figure(geometric_mean([2.0, 8.0].into_iter())), "4.00");
    }
}
