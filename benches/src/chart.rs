//! Draws the README's chart from the output of the comparisons.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// The label of a summary line, and what its bar is called.
const BARS: [(&str, &str); 8] = [
    ("Memory overhead", "memory beyond the data, vs Redis and Valkey"),
    ("kevy, single elements", "one element of a collection, vs kevy-embedded"),
    ("Libraries", "strings, vs the best of kevy, quick_cache and moka"),
    ("Maps", "strings, vs the better of dashmap and papaya"),
    ("small, typed", "every command, small, vs Redis's execution alone"),
    ("large, typed", "every command, large, vs Redis's execution alone"),
    ("All, connection", "redis-rs on a store, vs redis-rs on Redis"),
    ("All, server", "the server, vs Redis, pipelined"),
];

const ROW_PIXELS: u32 = 30;
/// How much of the axis the captions take, to the left of zero, as a share of the longest bar.
const CAPTION_SHARE: f64 = 1.25;

fn lead(output: &str, label: &str) -> Option<f64> {
    let start = format!("{label}: geometric mean **");
    output.lines().find_map(|line| line.strip_prefix(&start))?.split_once('x')?.0.parse().ok()
}

pub fn run(output: &Path, chart: &Path) -> Result<()> {
    let output = std::fs::read_to_string(output).context("cannot read the output")?;
    let lead = |(label, _)| lead(&output, label).with_context(|| format!("no mean for `{label}`"));
    let leads = BARS.into_iter().map(lead).collect::<Result<Vec<_>>>()?;
    let (longest, rows) = (leads.iter().copied().fold(1.0, f64::max), BARS.len() as f64);

    let area =
        SVGBackend::new(chart, (840, ROW_PIXELS * (BARS.len() as u32 + 2))).into_drawing_area();
    area.fill(&WHITE)?;
    let mut plot = ChartBuilder::on(&area)
        .caption("Lead over each peer: geometric means, with a line at 1x", ("sans-serif", 20))
        .margin(8)
        .build_cartesian_2d(-longest * CAPTION_SHARE..longest * 1.15, rows..0.0)?;
    let text = |side| TextStyle::from(("sans-serif", 17)).pos(Pos::new(side, VPos::Center));
    for (row, ((_, caption), lead)) in BARS.into_iter().zip(leads).enumerate() {
        let (middle, gap) = (row as f64 + 0.5, longest / 50.0);
        let colour = if lead < 1.0 { RGBColor(200, 110, 50) } else { RGBColor(50, 110, 170) };
        plot.draw_series([Rectangle::new(
            [(0.0, middle - 0.35), (lead, middle + 0.35)],
            colour.filled(),
        )])?;
        plot.draw_series([
            Text::new(caption.to_owned(), (-gap, middle), text(HPos::Right)),
            Text::new(format!("{lead:.2}x"), (lead.max(1.0) + gap, middle), text(HPos::Left)),
        ])?;
    }
    plot.draw_series([PathElement::new([(1.0, 0.0), (1.0, rows)], BLACK)])?;
    Ok(area.present()?)
}
