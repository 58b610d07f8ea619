//! A set of shard numbers.

use shardis_types::MAX_SHARDS;

#[derive(Clone, Default)]
pub(crate) struct ShardSet {
    words: [u64; MAX_SHARDS / 64],
    words_in_use: usize,
}

impl ShardSet {
    /// The numbers below `count`.
    #[inline]
    pub fn first(count: usize) -> Self {
        let mut set = Self { words_in_use: count.div_ceil(64), ..Self::default() };
        set.words[..set.words_in_use].fill(u64::MAX);
        set.words[set.words_in_use - 1] >>= count.wrapping_neg() % 64;
        set
    }

    #[inline(always)]
    pub fn contains(&self, index: usize) -> bool {
        self.words.get(index / 64).is_some_and(|word| word & 1 << (index % 64) != 0)
    }

    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|index| self.contains(index))
    }

    /// The numbers in ascending order, which is the order in which locks are taken.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words[..self.words_in_use].iter().enumerate().flat_map(|(at, &word)| {
            let mut left = word;
            std::iter::from_fn(move || {
                let bit = (left != 0).then_some(left.trailing_zeros() as usize)?;
                left &= left - 1;
                Some(at * 64 + bit)
            })
        })
    }

    /// The least number and the greatest, unless the set is empty.
    #[inline]
    pub fn ends(&self) -> Option<(usize, usize)> {
        let at = self.words[..self.words_in_use].iter().rposition(|&word| word != 0)?;
        Some((self.iter().next()?, at * 64 + self.words[at].ilog2() as usize))
    }

    /// A bit for each number, modulo 64.
    #[inline]
    pub fn folded(&self) -> u64 {
        self.words[..self.words_in_use].iter().fold(0, |all, word| all | word)
    }
}

impl FromIterator<usize> for ShardSet {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        let mut set = Self { words_in_use: 1, ..Self::default() };
        // Most stores need only the first word, which can then stay in a register.
        let mut first = 0;
        for index in indexes {
            if index < 64 {
                first |= 1 << index;
            } else {
                set.words[index / 64] |= 1 << (index % 64);
                set.words_in_use = set.words_in_use.max(index / 64 + 1);
            }
        }
        set.words[0] = first;
        set
    }
}

#[test]
fn ends_are_the_least_and_the_greatest() {
    assert_eq!(ShardSet::from_iter([]).ends(), None);
    assert_eq!(ShardSet::from_iter([5]).ends(), Some((5, 5)));
    assert_eq!(ShardSet::from_iter([130, 64, 70]).ends(), Some((64, 130)));
    assert_eq!(ShardSet::first(64).ends(), Some((0, 63)));
}
