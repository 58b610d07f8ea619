//! Positions, kept as the scores of a sorted set.

use std::ops::ControlFlow;

use shardis_geo::{Area, Position, Shape};
use shardis_keyspace::{Access, Error, Kind, Result, Value};
use shardis_zset::ZSetRef;
use smallvec::SmallVec;

use crate::families::zset::{view, zadd};
use crate::{Effect, Key, ToValue, ZAddIf, ZAdded, families::zset_algebra};

/// Up to this size, reading a whole set once is quicker than searching it for each cell.
const FEW_MEMBERS: usize = 32;

/// Where a search is centred.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum GeoCentre<'a> {
    /// `FROMLONLAT`: the search is centred on this position.
    Position(Position),
    /// `FROMMEMBER`: the search is centred on this member's position.
    Member(&'a [u8]),
}

impl From<Position> for GeoCentre<'_> {
    fn from(position: Position) -> Self {
        Self::Position(position)
    }
}

impl<'a> From<&'a str> for GeoCentre<'a> {
    fn from(member: &'a str) -> Self {
        Self::Member(member.as_bytes())
    }
}

/// The order of a search's results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GeoOrder {
    /// `ASC`: the nearest member comes first.
    #[default]
    Nearest,
    /// `DESC`: the farthest member comes first.
    Farthest,
    /// Members come in the order that they are found. With a count, the search stops once it has
    /// that many.
    Any,
}

/// What `GEOSEARCH` looks for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GeoSearch<'a> {
    /// The centre of the search.
    pub centre: GeoCentre<'a>,
    /// The area to search around the centre.
    pub shape: Shape,
    /// The order of the results.
    pub order: GeoOrder,
    /// `COUNT`: the maximum number of results.
    pub count: Option<usize>,
    /// `ANY`: whether to stop at the first `count` members that are found, and sort only those.
    pub takes_any: bool,
}

impl<'a> GeoSearch<'a> {
    /// Creates a search for every member in `shape` around a position or a member, nearest first.
    pub fn new(centre: impl Into<GeoCentre<'a>>, shape: Shape) -> Self {
        Self {
            centre: centre.into(),
            shape,
            order: GeoOrder::Nearest,
            count: None,
            takes_any: false,
        }
    }

    /// Creates a search for every member within `metres` of a position or a member, nearest first.
    pub fn within(centre: impl Into<GeoCentre<'a>>, metres: f64) -> Self {
        Self::new(centre, Shape::Circle { radius: metres })
    }

    /// Sets [`count`](field@Self::count).
    #[must_use]
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Sets [`order`](field@Self::order).
    #[must_use]
    pub fn order(self, order: GeoOrder) -> Self {
        Self { order, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let GeoCentre::Position(position) = self.centre {
            score_of(position)?;
        }
        match (self.shape.is_valid(), self.count) {
            (false, _) => Err(Error::InvalidArgument("a search's lengths cannot be negative")),
            (_, Some(0)) => Err(Error::InvalidArgument("a count must be above zero")),
            _ => Ok(()),
        }
    }

    pub(crate) fn stops_early(&self) -> bool {
        self.count.is_some() && (self.takes_any || self.order == GeoOrder::Any)
    }
}

/// A member that a search has found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GeoMatch {
    /// The member's name.
    pub member: Value,
    /// The distance from the centre, in metres. A server rounds it to four decimal places.
    pub distance: f64,
    /// The member's score in the sorted set, which encodes its position.
    pub score: f64,
}

impl GeoMatch {
    /// Returns the member's position.
    pub fn position(&self) -> Position {
        Position::from_score(self.score)
    }
}

commands! {
    /// Commands on members that have positions on the Earth. The members are kept in a sorted set,
    /// so `zrem` and `zcard` work on them. A position is kept to within about 0.6 m, and distances
    /// are in metres.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// use shardis::geo::{GeoSearch, Position};
    /// # let store = shardis::Store::new();
    ///
    /// store.geoadd("cities", "Palermo", Position::new(13.361389, 38.115556))?;
    /// store.geoadd("cities", "Catania", Position::new(15.087269, 37.502669))?;
    /// let near = store.geosearch("cities", GeoSearch::within(Position::new(15.0, 37.0), 100_000.0))?;
    /// assert_eq!((near.len(), near[0].distance.round()), (1, 56_441.0));
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a sorted set, `InvalidPosition` if a
    /// coordinate is out of range, and `NoSuchMember` if a search is centred on a member that the
    /// set lacks.
    pub trait GeoCommands {}

    /// `GEOADD`: adds a member or moves it, and returns whether it is new.
    #[doc(alias = "GEOADD")]
    GeoAdd: fn geoadd<K: Key, M: ToValue>(key: K, member: M, position: Position) -> bool,
        uses |f| f.grows(key, Kind::ZSet, crate::footprint::growth([member])),
        notifies &"zadd",
        sends |r| r.on("ZADD", &key).check(score_of(position)).arg(position.score().unwrap_or(0.0)).arg(member).ask(),
        runs |a| Ok(zadd(a, key.as_ref(), &[(&*member.to_bytes(), score_of(position)?)], ZAddIf::Always)?.added > 0);

    /// `GEOADD`: adds or moves several members, under a condition as for `ZADD`.
    #[doc(alias = "GEOADD")]
    GeoAddMany: fn geoadd_many<'a, K: Key, M: ToValue>(
        key: K, members: &'a [(M, Position)], condition: ZAddIf
    ) -> ZAdded,
        uses |f| f.grows(key, Kind::ZSet, crate::footprint::growth(members.iter().map(|(member, _)| member))),
        notifies &"zadd",
        sends |r| {
            match scored(members) {
                Ok(members) => r.zadd_many(key.as_ref(), &members, condition),
                Err(error) => r.fail(error),
            }
            .try_then(read_zadd)
        },
        runs |a| crate::arguments::with_scored(&scored(members)?, |members| zadd(a, key.as_ref(), members, condition));

    /// `GEOPOS`: returns a member's position.
    #[doc(alias = "GEOPOS")]
    GeoPos: fn geopos<K: Key, M: ToValue>(key: K, member: M) -> Option<Position>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZSCORE", &key).arg(member).then(|score: Option<f64>| score.map(Position::from_score)),
        runs |a| view(a, key, |zset| position_of(zset, &member));

    /// `GEOPOS`: returns each member's position.
    #[doc(alias = "GEOPOS")]
    GeoPosMany: fn geopos_many<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> Vec<Option<Position>>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZMSCORE", &key).args(members).or_empty("ZCARD")
            .then(|scores: Vec<Option<f64>>| scores.into_iter().map(|it| it.map(Position::from_score)).collect()),
        runs |a| view(a, key, |zset| members.iter().map(|member| position_of(zset, member)).collect());

    /// `GEOHASH`: returns the usual geohash of a member's position.
    #[doc(alias = "GEOHASH")]
    GeoHash: fn geohash<K: Key, M: ToValue>(key: K, member: M) -> Option<String>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZSCORE", &key).arg(member)
            .then(|score: Option<f64>| score.map(|it| Position::from_score(it).geohash())),
        runs |a| Ok(view(a, key, |zset| position_of(zset, &member))?.map(Position::geohash));

    /// `GEODIST`: returns the distance in metres between two members, if both exist.
    #[doc(alias = "GEODIST")]
    GeoDist: fn geodist<K: Key, M: ToValue, N: ToValue>(key: K, from: M, to: N) -> Option<f64>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZMSCORE", &key).arg(from).arg(to)
            .then(|(from, to): (Option<f64>, Option<f64>)| {
                Some(Position::from_score(from?).distance_to(Position::from_score(to?)))
            }),
        runs |a| view(a, key, |zset| Some(position_of(zset, &from)?.distance_to(position_of(zset, &to)?)));

    /// `GEOSEARCH` or `GEORADIUS`: returns the members in a circle or a box.
    #[doc(alias("GEOSEARCH", "GEORADIUS", "GEORADIUS_RO", "GEORADIUSBYMEMBER", "GEORADIUSBYMEMBER_RO"))]
    GeoFind: fn geosearch<'a, K: Key>(key: K, search: GeoSearch<'a>) -> Vec<GeoMatch>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("GEOSEARCH", &key).geo_search(search).arg("WITHDIST").arg("WITHHASH").ask(),
        runs |a| find(a, key.as_ref(), search);

    /// `GEOSEARCHSTORE`: stores the members that a search finds, and returns how many there are.
    /// With `distance_unit`, each score is the member's distance in units of that many metres.
    #[doc(alias = "GEOSEARCHSTORE")]
    GeoStore: fn geosearchstore<'a, D: Key, K: Key>(
        destination: D, key: K, search: GeoSearch<'a>, distance_unit: Option<f64>
    ) -> usize,
        uses |f| { f.reads(key, Kind::ZSet); f.add(destination, Effect::Replaces(Kind::ZSet), 0) },
        notifies &"geosearchstore",
        sends |r| {
            r.on("GEOSEARCHSTORE", &destination).key(&key).geo_search(search)
                .flag(distance_unit.is_some(), "STOREDIST");
            if let Some(unit) = distance_unit.filter(|&unit| unit != 1.0) {
                r.on("ZUNIONSTORE", &destination).arg(1).key(&destination).arg("WEIGHTS").arg(1.0 / unit);
            }
            r.try_then(|reply| match reply {
                Frame::List(mut replies) => replies.swap_remove(0).read(),
                reply => reply.read(),
            })
        },
        runs |a| store(a, (destination.as_ref(), key.as_ref()), search, distance_unit);
}

#[inline]
fn score_of(position: Position) -> Result<f64> {
    position.score().ok_or(Error::InvalidPosition)
}

fn scored<M>(members: &[(M, Position)]) -> Result<Vec<(&M, f64)>> {
    members.iter().map(|(member, position)| Ok((member, score_of(*position)?))).collect()
}

#[inline]
fn position_of(zset: ZSetRef<'_>, member: &impl ToValue) -> Option<Position> {
    zset.score(&member.to_bytes()).map(Position::from_score)
}

/// Visits the members in the cells that cover `area`, cell by cell.
#[inline]
fn for_each_near<'z>(
    zset: ZSetRef<'z>,
    area: &Area,
    mut visit: impl FnMut((&'z [u8], f64)) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let mut cells = area.score_ranges();
    if zset.len() > FEW_MEMBERS {
        return cells
            .try_for_each(|cell| zset.range(zset.ranks_by_score(cell)).try_for_each(&mut visit));
    }
    let all: SmallVec<_, FEW_MEMBERS> = zset.iter().collect();
    cells.try_for_each(|cell| {
        all.iter().copied().filter(|(_, score)| cell.contains(score)).try_for_each(&mut visit)
    })
}

fn find(access: &Access<'_>, key: &[u8], search: GeoSearch<'_>) -> Result<Vec<GeoMatch>> {
    search.check()?;
    view(access, key, |zset| {
        let centre = match search.centre {
            _ if zset.is_empty() => return Ok(Vec::new()),
            GeoCentre::Position(position) => position,
            GeoCentre::Member(member) => position_of(zset, &member).ok_or(Error::NoSuchMember)?,
        };
        let area = Area::new(centre, search.shape);
        let count = search.count.unwrap_or(usize::MAX);
        let mut found = SmallVec::<_, FEW_MEMBERS>::new();
        let most = if search.stops_early() { count } else { usize::MAX };
        let _ = for_each_near(zset, &area, |(member, score)| {
            if let Some(distance) = area.distance_to(Position::from_score(score)) {
                found.push((distance, member, score));
            }
            if found.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        match search.order {
            GeoOrder::Nearest => found.sort_by(|a, b| a.0.total_cmp(&b.0)),
            GeoOrder::Farthest => found.sort_by(|a, b| b.0.total_cmp(&a.0)),
            GeoOrder::Any => {}
        }
        let owned =
            |&(distance, member, score)| GeoMatch { member: Value::new(member), distance, score };
        Ok(found.iter().take(count).map(owned).collect())
    })?
}

/// Runs `GEOSEARCHSTORE`, with the keyspace event name that the caller has set on `access`.
pub fn store(
    access: &mut Access<'_>,
    (destination, key): (&[u8], &[u8]),
    search: GeoSearch<'_>,
    distance_unit: Option<f64>,
) -> Result<usize> {
    let scored =
        |it: GeoMatch| (it.member, distance_unit.map_or(it.score, |unit| it.distance / unit));
    zset_algebra::store(access, destination, &[key], |access| {
        Ok(zset_algebra::sorted(find(access, key, search)?.into_iter().map(scored).collect()))
    })
}
