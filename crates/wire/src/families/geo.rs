//! Positions in a sorted set.

use shardis_commands::{GeoCentre, GeoMatch, GeoOrder, GeoSearch, ZAddIf, cmd, geo_store};
use shardis_geo::{Position, Shape};
use shardis_keyspace::Error;
use shardis_resp::{Writer, parse_f64};

use crate::answer::{Answer, OrNullArray, answers};
use crate::args::{Args, Options, choice, float, int, keyword};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("geoadd", -5, GROWS, KEY, add),
    spec("geopos", -2, READS, KEY, |cx, a| {
        let positions = cx.run(cmd::geopos_many(a[1], &a[2..]))?;
        cx.reply(positions.into_iter().map(OrNullArray).collect::<Vec<_>>())
    }),
    spec("geohash", -2, READS, KEY, |cx, a| {
        let positions = cx.run(cmd::geopos_many(a[1], &a[2..]))?;
        cx.reply(positions.into_iter().map(|it| it.map(Position::geohash)).collect::<Vec<_>>())
    }),
    spec("geodist", -4, READS, KEY, |cx, a| {
        let unit = match a[4..] {
            [] => 1.0,
            [name] => unit(name)?,
            _ => return Err(SYNTAX),
        };
        let metres = cx.run(cmd::geodist(a[1], a[2], a[3]))?;
        cx.reply(metres.map(|it| distance_text(it / unit)))
    }),
    spec("geosearch", -7, READS, KEY, |cx, a| {
        Search::new(cx, a[1], None)?.by_options(cx, a[0], &a[2..])
    }),
    spec("geosearchstore", -8, GROWS, TWO_KEYS, |cx, a| {
        Search::new(cx, a[2], Some(a[1]))?.by_options(cx, a[0], &a[3..])
    }),
    spec("georadius", -6, GROWS | ANY_KEY, KEY, |cx, a| {
        Search::new(cx, a[1], None)?.around_position(cx, a, true)
    }),
    spec("georadius_ro", -6, READS, KEY, |cx, a| {
        Search::new(cx, a[1], None)?.around_position(cx, a, false)
    }),
    spec("georadiusbymember", -5, GROWS | ANY_KEY, KEY, |cx, a| {
        Search::new(cx, a[1], None)?.around_member(cx, a, true)
    }),
    spec("georadiusbymember_ro", -5, READS, KEY, |cx, a| {
        Search::new(cx, a[1], None)?.around_member(cx, a, false)
    }),
];

answers! {
    Position => |position, out| (position.longitude, position.latitude).write(out);
}

fn distance_text(distance: f64) -> String {
    let steps = (distance * 1e4).round_ties_even() as u64;
    format!("{}.{:04}", steps / 10_000, steps % 10_000)
}

/// Reads the name of a unit, and returns its length in metres.
fn unit(name: &[u8]) -> Outcome<f64> {
    choice(name, &[("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)])
        .or(Err("ERR unsupported unit provided. please use M, KM, FT, MI".into()))
}

fn position(args: Args<'_>) -> Outcome<Position> {
    let (longitude, latitude) = (float(args[0])?, float(args[1])?);
    let position = Position::new(longitude, latitude);
    if position.score().is_none() {
        let text = format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}");
        return Err(text.into());
    }
    Ok(position)
}

fn add(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let [mut nx, mut xx, mut counts_changes] = [false; 3];
    let mut rest = &a[2..];
    while let [word, after @ ..] = rest {
        match &*keyword(word) {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"ch" => counts_changes = true,
            _ => break,
        }
        rest = after;
    }
    let (triples @ [_, ..], []) = rest.as_chunks::<3>() else { return Err(SYNTAX) };
    let condition = match (nx, xx) {
        (true, true) => return Err(SYNTAX),
        (true, false) => ZAddIf::Absent,
        (false, true) => ZAddIf::Present,
        (false, false) => ZAddIf::Always,
    };
    let members =
        triples.iter().map(|it| Ok((it[2], position(it)?))).collect::<Outcome<Vec<_>>>()?;
    let done = cx.run(cmd::geoadd_many(a[1], &members, condition))?;
    cx.reply(done.added + if counts_changes { done.updated } else { 0 })
}

/// Which options a search command takes, beside the common ones.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grammar {
    Radius { may_store: bool },
    Search,
}

/// A search, which is filled in as its arguments are parsed.
#[derive(Default)]
struct Search<'a> {
    key: &'a [u8],
    exists: bool,
    centre: Option<GeoCentre<'a>>,
    shape: Option<Shape>,
    unit: f64,
    order: Option<GeoOrder>,
    count: Option<usize>,
    takes_any: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
    with_distance: bool,
    with_hash: bool,
    with_position: bool,
}

impl<'a> Search<'a> {
    fn new(
        cx: &mut Context<'_, '_>,
        key: &'a [u8],
        destination: Option<&'a [u8]>,
    ) -> Outcome<Self> {
        Ok(Self { key, exists: cx.run(cmd::zcard(key))? > 0, destination, ..Self::default() })
    }

    fn around_position(
        mut self,
        cx: &mut Context<'_, '_>,
        a: Args<'a>,
        may_store: bool,
    ) -> Outcome {
        self.centre = Some(position(&a[2..])?.into());
        self.set_circle(&a[4..])?;
        self.read_options(cx, &a[6..], Grammar::Radius { may_store })?;
        self.run(cx, &"georadiusstore")
    }

    /// If the key is missing, Redis checks neither the member nor the radius.
    fn around_member(mut self, cx: &mut Context<'_, '_>, a: Args<'a>, may_store: bool) -> Outcome {
        self.set_member(cx, a[2])?;
        self.set_circle(if self.exists { &a[3..] } else { &[b"0", b"m"] })?;
        self.read_options(cx, &a[5..], Grammar::Radius { may_store })?;
        self.run(cx, &"georadiusstore")
    }

    fn by_options(mut self, cx: &mut Context<'_, '_>, name: &[u8], args: Args<'a>) -> Outcome {
        self.read_options(cx, args, Grammar::Search)?;
        let missing = |what| {
            Failure::about(&format!("ERR exactly one of {what} can be specified for "), name, "")
        };
        if self.centre.is_none() {
            return Err(missing("FROMMEMBER or FROMLONLAT"));
        }
        if self.shape.is_none() {
            return Err(missing("BYRADIUS and BYBOX"));
        }
        self.run(cx, &"geosearchstore")
    }

    fn set_member(&mut self, cx: &mut Context<'_, '_>, member: &'a [u8]) -> Outcome {
        if self.exists {
            cx.run(cmd::zscore(self.key, member))?.ok_or(Error::NoSuchMember)?;
        }
        self.centre = Some(GeoCentre::Member(member));
        Ok(())
    }

    fn set_circle(&mut self, args: Args<'_>) -> Outcome {
        let radius = parse_f64(args[0]).ok_or("ERR need numeric radius")?;
        if radius < 0.0 {
            return Err("ERR radius cannot be negative".into());
        }
        self.unit = unit(args[1])?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn set_box(&mut self, args: Args<'_>) -> Outcome {
        let width = parse_f64(args[0]).ok_or("ERR need numeric width")?;
        let height = parse_f64(args[1]).ok_or("ERR need numeric height")?;
        if width < 0.0 || height < 0.0 {
            return Err("ERR height or width cannot be negative".into());
        }
        self.unit = unit(args[2])?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn read_options(
        &mut self,
        cx: &mut Context<'_, '_>,
        args: Args<'a>,
        grammar: Grammar,
    ) -> Outcome {
        let mut options = Options(args);
        let is_search = grammar == Grammar::Search;
        while let Some(word) = options.next_keyword() {
            match &*word {
                b"withdist" => self.with_distance = true,
                b"withhash" => self.with_hash = true,
                b"withcoord" => self.with_position = true,
                b"any" => self.takes_any = true,
                b"asc" => self.order = Some(GeoOrder::Nearest),
                b"desc" => self.order = Some(GeoOrder::Farthest),
                b"count" => match int(options.value()?)? {
                    ..=0 => return Err("ERR COUNT must be > 0".into()),
                    count => self.count = Some(count as usize),
                },
                b"store" | b"storedist" if grammar == (Grammar::Radius { may_store: true }) => {
                    self.destination = Some(options.value()?);
                    self.stores_distance = *word == *b"storedist";
                }
                b"storedist" if is_search && self.destination.is_some() => {
                    self.stores_distance = true
                }
                b"frommember"
                    if is_search && !matches!(self.centre, Some(GeoCentre::Position(_))) =>
                {
                    self.set_member(cx, options.value()?)?
                }
                b"fromlonlat"
                    if is_search && !matches!(self.centre, Some(GeoCentre::Member(_))) =>
                {
                    self.centre = Some(position(options.values(2)?)?.into())
                }
                b"byradius" if is_search && !matches!(self.shape, Some(Shape::Box { .. })) => {
                    self.set_circle(options.values(2)?)?
                }
                b"bybox" if is_search && !matches!(self.shape, Some(Shape::Circle { .. })) => {
                    self.set_box(options.values(3)?)?
                }
                _ => return Err(SYNTAX),
            }
        }
        if self.destination.is_some() && self.extras() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(format!(
                "ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )
            .into());
        }
        Ok(())
    }

    /// How many fields each result has beside the member's name.
    fn extras(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_position].into_iter().map(usize::from).sum()
    }

    fn run(self, cx: &mut Context<'_, '_>, store_event: &'static &'static str) -> Outcome {
        if self.takes_any && self.count.is_none() {
            return Err("ERR the ANY argument requires COUNT argument".into());
        }
        let mut search = GeoSearch::new(self.centre.ok_or(SYNTAX)?, self.shape.ok_or(SYNTAX)?);
        let wants_nearest = self.count.is_some() && !self.takes_any;
        search.order =
            self.order.unwrap_or(if wants_nearest { GeoOrder::Nearest } else { GeoOrder::Any });
        search.count = self.count;
        search.takes_any = self.takes_any;
        if let Some(destination) = self.destination {
            cx.access.name_event(store_event);
            let stored = geo_store(
                cx.access,
                (destination, self.key),
                search,
                self.stores_distance.then_some(self.unit),
            )?;
            return cx.reply(stored);
        }
        let found = cx.run(cmd::geosearch(self.key, search))?;
        cx.out.array(found.len());
        found.iter().for_each(|found| self.write(cx.out, found));
        Ok(())
    }

    fn write(&self, out: &mut Writer, found: &GeoMatch) {
        if self.extras() > 0 {
            out.array(1 + self.extras());
        }
        found.member.write(out);
        if self.with_distance {
            distance_text(found.distance / self.unit).write(out);
        }
        if self.with_hash {
            out.int(found.score as i64);
        }
        if self.with_position {
            found.position().write(out);
        }
    }
}
