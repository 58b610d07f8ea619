//! A point on the Earth.

use crate::cell::{Axis, FINEST, LATITUDE, LONGITUDE, interleave, separate};

pub(crate) const EARTH_RADIUS: f64 = 6_372_797.560_856;

/// A point on the Earth, in degrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    /// East of Greenwich: from -180 to 180.
    pub longitude: f64,
    /// North of the equator: from -85.05112878 to 85.05112878.
    pub latitude: f64,
}

impl Position {
    /// The point at these coordinates. Longitude comes first, as in Redis.
    #[inline]
    pub const fn new(longitude: f64, latitude: f64) -> Self {
        Self { longitude, latitude }
    }

    /// Its score in a sorted set, unless a coordinate is out of range.
    #[inline]
    pub fn score(self) -> Option<f64> {
        let is_valid = self.longitude.abs() <= LONGITUDE.0 && self.latitude.abs() <= LATITUDE.0;
        is_valid.then(|| self.bits(LATITUDE) as f64)
    }

    #[inline]
    fn bits(self, latitudes: Axis) -> u64 {
        interleave(
            LONGITUDE.part_of(self.longitude, FINEST),
            latitudes.part_of(self.latitude, FINEST),
        )
    }

    /// The middle of the cell that a score stands for.
    #[inline]
    pub fn from_score(score: f64) -> Self {
        let (column, row) = separate(if score < 0.0 { score as i64 as u64 } else { score as u64 });
        let middle = |axis: Axis, part| {
            let [start, end] = axis.edges(part, FINEST);
            ((start + end) / 2.0).clamp(-axis.0, axis.0)
        };
        Self::new(middle(LONGITUDE, column), middle(LATITUDE, row))
    }

    /// The standard geohash, in eleven characters of which the last is always `0`.
    pub fn geohash(self) -> String {
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = self.bits(Axis(90.0));
        let digit = |at: u32| char::from(DIGITS[(bits >> (2 * FINEST - 5 * at)) as usize % 32]);
        (1..=10).map(digit).chain(['0']).collect()
    }

    /// How many metres north or south `other` is.
    #[inline]
    pub(crate) fn latitude_distance(self, other: Self) -> f64 {
        EARTH_RADIUS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }

    /// The metres to `other` along a great circle.
    #[inline]
    pub fn distance_to(self, other: Self) -> f64 {
        self.distance_given(self.latitude.to_radians().cos(), other)
    }

    /// As [`Self::distance_to`], given the cosine of `self.latitude`. It uses the haversine
    /// formula.
    #[inline]
    pub(crate) fn distance_given(self, cosine: f64, other: Self) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.latitude_distance(other);
        }
        let up = ((other.latitude.to_radians() - self.latitude.to_radians()) / 2.0).sin();
        let haversine = up * up + cosine * other.latitude.to_radians().cos() * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().asin()
    }
}
