//! A search by area reads the cell that holds its centre and the eight cells around it, in a grid
//! that is coarse enough for those nine to cover the area.

use std::ops::Range;

use crate::cell::{Axis, FINEST, LATITUDE, LONGITUDE, interleave};
use crate::position::{EARTH_RADIUS, Position};

/// Half of the equator in the Web Mercator projection.
const HALF_WORLD: f64 = 20_037_726.37;
/// The offsets (east, north) of the nine cells from the centre's cell. Unsorted results come in
/// this order, as in Redis.
const NEIGHBOURS: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// The shape of a search around its centre, with lengths in metres.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are lengths")]
pub enum Shape {
    /// `BYRADIUS`.
    Circle { radius: f64 },
    /// `BYBOX`: a box whose sides run north and east.
    Box { width: f64, height: f64 },
}

impl Shape {
    /// How far the shape reaches from its centre: east, north, and at most in any direction.
    fn reach(self) -> [f64; 3] {
        match self {
            Self::Circle { radius } => [radius; 3],
            Self::Box { width, height } => {
                let (east, north) = (width / 2.0, height / 2.0);
                [east, north, (east * east + north * north).sqrt()]
            }
        }
    }

    /// Whether no length is negative or NaN.
    pub fn is_valid(self) -> bool {
        self.reach().iter().all(|&length| length >= 0.0)
    }
}

/// A shape at a place.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    centre: Position,
    shape: Shape,
    cosine: f64,
    /// The most degrees of latitude by which a point in the area can differ from the centre.
    max_rise: f64,
}

/// A search's extent along one axis, longitude or latitude.
#[derive(Clone, Copy)]
struct Extent {
    axis: Axis,
    centre: f64,
    /// How far the search reaches to either side of the centre, in degrees.
    reach: f64,
}

impl Extent {
    /// The index of the part `step` parts away from the centre's, wrapping at the ends of the axis.
    fn part(self, step: i32, bits: u32) -> u32 {
        let middle = self.axis.part_of(self.centre, bits);
        if step == 0 { middle } else { middle.wrapping_add_signed(step) % (1 << bits) }
    }

    fn edges(self, step: i32, bits: u32) -> [f64; 2] {
        self.axis.edges(self.part(step, bits), bits)
    }

    /// Whether the search reaches beyond the parts on either side of the centre's.
    fn passes_neighbours(self, bits: u32) -> bool {
        self.edges(1, bits)[1] < self.centre + self.reach
            || self.edges(-1, bits)[0] > self.centre - self.reach
    }

    /// Whether the search must read the part `step` parts away from the centre's.
    fn needs(self, step: i32, bits: u32) -> bool {
        let [start, end] = self.edges(0, bits);
        let ends_within = step < 0 && start < self.centre - self.reach
            || step > 0 && end > self.centre + self.reach;
        bits < 2 || !ends_within
    }
}

impl Area {
    /// The shape around `centre`.
    pub fn new(centre: Position, shape: Shape) -> Self {
        // `max_rise` only rejects points before the exact test, so it has a margin for rounding.
        let max_rise = (shape.reach()[1] / EARTH_RADIUS).to_degrees() * 1.000_001 + 1e-9;
        Self { centre, shape, cosine: centre.latitude.to_radians().cos(), max_rise }
    }

    /// How far `point` is from the centre, if it lies within the shape.
    #[inline]
    pub fn distance_to(&self, point: Position) -> Option<f64> {
        if (point.latitude - self.centre.latitude).abs() > self.max_rise {
            return None;
        }
        let distance = || self.centre.distance_given(self.cosine, point);
        match self.shape {
            Shape::Circle { radius } => Some(distance()).filter(|&it| it <= radius),
            Shape::Box { width, height } => {
                let abreast = Position::new(self.centre.longitude, point.latitude);
                let is_within = point.latitude_distance(self.centre) <= height / 2.0
                    && point.distance_to(abreast) <= width / 2.0;
                is_within.then(distance)
            }
        }
    }

    /// The bits for each coordinate of a grid whose cells are about as large as the shape.
    fn fitting_bits(&self) -> u32 {
        let radius = self.shape.reach()[2];
        if radius == 0.0 {
            return FINEST;
        }
        let doublings = std::iter::successors(Some(radius), |it| Some(it * 2.0)).take(64);
        let doublings = doublings.take_while(|&it| it < HALF_WORLD).count();
        // Cells are narrower towards the poles.
        let narrowing = [66.0, 80.0].iter().filter(|&&it| self.centre.latitude.abs() > it).count();
        (doublings.saturating_sub(1 + narrowing) as u32).clamp(1, FINEST)
    }

    /// Up to nine ranges of scores, which hold every point in the area.
    pub fn score_ranges(&self) -> impl Iterator<Item = Range<f64>> + use<> {
        let [east, north, _] = self.shape.reach();
        let Position { longitude, latitude } = self.centre;
        let rise = (north / EARTH_RADIUS).to_degrees();
        let poleward = if latitude < 0.0 { latitude - rise } else { latitude + rise };
        let run = (east / EARTH_RADIUS / poleward.to_radians().cos()).to_degrees();
        let columns = Extent { axis: LONGITUDE, centre: longitude, reach: run };
        let rows = Extent { axis: LATITUDE, centre: latitude, reach: rise };
        let mut bits = self.fitting_bits();
        if bits > 1 && (columns.passes_neighbours(bits) || rows.passes_neighbours(bits)) {
            bits -= 1;
        }
        let cells = NEIGHBOURS.map(|(east, north)| {
            (columns.needs(east, bits) && rows.needs(north, bits))
                .then(|| interleave(columns.part(east, bits), rows.part(north, bits)))
        });
        // In the coarsest grid, the neighbours on opposite sides are one cell.
        let distinct = (0..cells.len())
            .filter_map(move |at| cells[at].filter(|_| !cells[..at].contains(&cells[at])));
        let score = move |cell: u64| (cell << (2 * (FINEST - bits))) as f64;
        distinct.map(move |cell| score(cell)..score(cell + 1))
    }
}

#[test]
fn the_ranges_hold_each_point_of_the_area_once() {
    let spread = |n: u32, limit: f64| {
        (f64::from(n.wrapping_mul(0x9E37_79B9)) / f64::from(u32::MAX) * 2.0 - 1.0) * limit
    };
    let mut found = 0;
    for n in 0..20_000 {
        let centre = Position::new(spread(n, 180.0), spread(n * 3, 70.0));
        let metres = 10_f64.powi(n as i32 % 7);
        let shape = if n % 2 == 0 {
            Shape::Circle { radius: metres }
        } else {
            Shape::Box { width: metres * 2.0, height: metres }
        };
        let longitude = (centre.longitude + spread(n * 5, metres / 9e4) + 540.0) % 360.0 - 180.0;
        let score = Position::new(longitude, centre.latitude + spread(n * 7, metres / 9e4))
            .score()
            .unwrap();
        let area = Area::new(centre, shape);
        if area.distance_to(Position::from_score(score)).is_some() {
            assert_eq!(
                area.score_ranges().filter(|range| range.contains(&score)).count(),
                1,
                "{area:?}"
            );
            found += 1;
        }
    }
    assert!(found > 5000);
}
