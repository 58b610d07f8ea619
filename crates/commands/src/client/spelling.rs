//! How each kind of option is spelled in a request.

use shardis_bloom::Options as BloomOptions;
use shardis_geo::Shape;
use shardis_list::End;

use crate::{
    Aggregate, BitFieldOp, BitOp, BitUnit, Combine, Condition, ExpireIf, Extreme, Frame, GeoCentre,
    GeoOrder, GeoSearch, IncrOptions, NewTtl, Number, Overflow, PosOptions, Request, Sample,
    ScanOptions, SetOptions, SortOptions, ToValue, ZAddIf,
};

/// The words for [`Request::ttl`] in a command that clears the time to live by default.
pub(crate) const KEEPTTL: [&str; 2] = ["KEEPTTL", ""];
/// The words for [`Request::ttl`] in a command that keeps the time to live by default.
pub(crate) const PERSIST: [&str; 2] = ["", "PERSIST"];

impl Request {
    pub(crate) fn condition(&mut self, condition: Condition<'_>) -> &mut Self {
        match condition {
            Condition::Always => self,
            Condition::Absent => self.arg("NX"),
            Condition::Present => self.arg("XX"),
            Condition::Equal(bytes) => self.arg("IFEQ").arg(bytes),
            Condition::NotEqual(bytes) => self.arg("IFNE").arg(bytes),
            Condition::Digest(digest) => self.arg("IFDEQ").arg(format!("{digest:016x}")),
            Condition::NotDigest(digest) => self.arg("IFDNE").arg(format!("{digest:016x}")),
        }
    }

    pub(crate) fn set_options(&mut self, options: SetOptions<'_>) -> &mut Self {
        self.condition(options.condition).ttl(options.ttl, KEEPTTL)
    }

    pub(crate) fn delete_if(&mut self, key: &[u8], condition: Condition<'_>) -> &mut Self {
        match condition {
            Condition::Always | Condition::Present => self.on("DEL", &key),
            Condition::Absent => self.instead("EXISTS", Some(Frame::Int(0))),
            Condition::Equal(bytes) if self.is_for_valkey => self.on("DELIFEQ", &key).arg(bytes),
            _ => self.on("DELEX", &key).condition(condition),
        }
    }

    pub(crate) fn expire_if(&mut self, condition: ExpireIf) -> &mut Self {
        match condition {
            ExpireIf::Always => self,
            ExpireIf::NoTtl => self.arg("NX"),
            ExpireIf::HasTtl => self.arg("XX"),
            ExpireIf::Later => self.arg("GT"),
            ExpireIf::Sooner => self.arg("LT"),
            ExpireIf::HasTtlAndSooner => self.arg("XX").arg("LT"),
        }
    }

    pub(crate) fn incr_options<N: Number>(&mut self, by: N, options: IncrOptions<N>) -> &mut Self {
        let ttl = options.ttl.unwrap_or(NewTtl::Keep);
        // With `only_new_ttl`, `Clear` applies only to a key that has no time to live, so it is the
        // same as `Keep`.
        let ttl = if options.only_new_ttl && ttl == NewTtl::Clear { NewTtl::Keep } else { ttl };
        self.arg(N::STEP_WORD).arg(by).option("LBOUND", options.min).option("UBOUND", options.max);
        self.flag(options.saturate, "SATURATE").ttl(ttl, PERSIST);
        self.flag(options.only_new_ttl && ttl != NewTtl::Keep, "ENX")
    }

    pub(crate) fn end(&mut self, end: End) -> &mut Self {
        self.arg(if end == End::Left { "LEFT" } else { "RIGHT" })
    }

    pub(crate) fn extreme(&mut self, from: Extreme) -> &mut Self {
        self.arg(if from == Extreme::Min { "MIN" } else { "MAX" })
    }

    pub(crate) fn sample(&mut self, sample: Sample) -> &mut Self {
        match sample {
            Sample::Distinct(count) => self.count(count),
            Sample::Repeating(count) => match shardis_keyspace::check_len(count.saturating_mul(32))
            {
                Ok(()) => self.arg(-(count as i64)),
                Err(error) => self.fail(error),
            },
        }
    }

    pub(crate) fn positions(
        &mut self,
        PosOptions { from, skip, count, max_len }: PosOptions,
    ) -> &mut Self {
        let rank = skip.min(i64::MAX as usize / 2) as i64 + 1;
        self.arg("RANK").arg(if from == End::Left { rank } else { -rank });
        self.arg("COUNT").count(count).arg("MAXLEN").count(max_len);
        // Redis takes zero to mean no limit, so a search for nothing only checks the key's kind.
        if count.min(max_len) == 0 {
            self.instead("LLEN", Some(Frame::List(Vec::new())))
        } else {
            self
        }
    }

    pub(crate) fn zadd_if(&mut self, condition: ZAddIf) -> &mut Self {
        match condition {
            ZAddIf::Always => self,
            ZAddIf::Absent => self.arg("NX"),
            ZAddIf::Present => self.arg("XX"),
            ZAddIf::Higher => self.arg("GT"),
            ZAddIf::Lower => self.arg("LT"),
            ZAddIf::PresentAndHigher => self.arg("XX").arg("GT"),
            ZAddIf::PresentAndLower => self.arg("XX").arg("LT"),
        }
    }

    /// Writes `ZADD CH` between two `ZCARD`s. Redis counts either the added members or all the
    /// changed ones, so the sizes before and after are needed to tell added from updated.
    pub(crate) fn zadd_many(
        &mut self,
        key: &[u8],
        members: &[(impl ToValue, f64)],
        condition: ZAddIf,
    ) -> &mut Self {
        if members.is_empty() {
            return self.instead("ZCARD", Some(Frame::List(vec![Frame::Int(0); 3])));
        }
        self.on("ZCARD", &key).on("ZADD", &key).zadd_if(condition).arg("CH");
        self.each(members, |request, (member, score)| request.score(*score).arg(member))
            .on("ZCARD", &key)
    }

    pub(crate) fn combine(&mut self, options: Combine<'_>, keys: usize) -> &mut Self {
        if !options.weights.is_empty() {
            self.check(crate::families::zset_algebra::check_weights(options.weights, keys));
            self.arg("WEIGHTS").args(options.weights);
        }
        self.arg("AGGREGATE").arg(match options.aggregate {
            Aggregate::Sum => "SUM",
            Aggregate::Min => "MIN",
            Aggregate::Max => "MAX",
            Aggregate::Count => "COUNT",
        })
    }

    pub(crate) fn scan_options(&mut self, options: ScanOptions<'_>) -> &mut Self {
        self.arg("MATCH").arg(options.pattern).arg("COUNT").count(options.count.clamp(1, 1 << 30))
    }

    pub(crate) fn sort_options(&mut self, options: SortOptions<'_>) -> &mut Self {
        self.option("BY", options.by).flag(options.descending, "DESC").flag(options.alpha, "ALPHA");
        if let Some((offset, count)) = options.limit {
            self.arg("LIMIT").count(offset).count(count);
        }
        options.get.iter().fold(self, |request, pattern| request.arg("GET").arg(pattern))
    }

    pub(crate) fn unit(&mut self, unit: BitUnit) -> &mut Self {
        self.flag(unit == BitUnit::Bit, "BIT")
    }

    pub(crate) fn bit_op(&mut self, op: BitOp) -> &mut Self {
        self.arg(["AND", "OR", "XOR", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE"][op as usize])
    }

    pub(crate) fn bit_field(&mut self, op: BitFieldOp) -> &mut Self {
        let (name, field, write) = match op {
            BitFieldOp::Get(field) => ("GET", field, None),
            BitFieldOp::Set(field, value, overflow) => ("SET", field, Some((value, overflow))),
            BitFieldOp::IncrBy(field, by, overflow) => ("INCRBY", field, Some((by, overflow))),
        };
        let overflow = write.map(|(_, overflow)| match overflow {
            Overflow::Wrap => "WRAP",
            Overflow::Saturate => "SAT",
            Overflow::Fail => "FAIL",
        });
        let width = format!("{}{}", if field.is_signed { 'i' } else { 'u' }, field.bits);
        self.option("OVERFLOW", overflow).arg(name).arg(width).arg(field.offset);
        match write {
            Some((value, _)) => self.arg(value),
            None => self,
        }
    }

    pub(crate) fn geo_search(&mut self, search: GeoSearch<'_>) -> &mut Self {
        match search.centre {
            GeoCentre::Position(at) => self.arg("FROMLONLAT").arg(at.longitude).arg(at.latitude),
            GeoCentre::Member(member) => self.arg("FROMMEMBER").arg(member),
        };
        match search.shape {
            Shape::Circle { radius } => self.arg("BYRADIUS").arg(radius),
            Shape::Box { width, height } => self.arg("BYBOX").arg(width).arg(height),
        };
        self.arg("M")
            .flag(search.order == GeoOrder::Nearest, "ASC")
            .flag(search.order == GeoOrder::Farthest, "DESC");
        if let Some(count) = search.count {
            self.arg("COUNT").count(count);
        }
        self.flag(search.stops_early(), "ANY").check(search.check())
    }

    pub(crate) fn scaling(&mut self, options: BloomOptions) -> &mut Self {
        self.option("EXPANSION", options.expansion).flag(options.expansion.is_none(), "NONSCALING")
    }
}
