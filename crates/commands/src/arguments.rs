//! Converts a slice of arguments to plain bytes.
//!
//! Converting an argument runs the caller's code, which may panic. So a write converts all its
//! arguments before its first change, and the function that makes the changes takes only bytes.

use smallvec::SmallVec;

use crate::{Key, ToValue};

type Few<T> = SmallVec<T, 16>;
pub(crate) type Pair<'a> = (&'a [u8], &'a [u8]);

#[inline]
pub(crate) fn with_keys<T>(keys: &[impl Key], run: impl FnOnce(&[&[u8]]) -> T) -> T {
    run(&keys.iter().map(AsRef::as_ref).collect::<Few<_>>())
}

#[inline]
pub(crate) fn with_bytes<T>(items: &[impl ToValue], run: impl FnOnce(&[&[u8]]) -> T) -> T {
    let held: Few<_> = items.iter().map(ToValue::to_bytes).collect();
    run(&held.iter().map(|bytes| &**bytes).collect::<Few<_>>())
}

#[inline]
pub(crate) fn with_scored<T>(
    members: &[(impl ToValue, f64)],
    run: impl FnOnce(&[(&[u8], f64)]) -> T,
) -> T {
    let held: Few<_> = members.iter().map(|(member, score)| (member.to_bytes(), *score)).collect();
    run(&held.iter().map(|(member, score)| (&**member, *score)).collect::<Few<_>>())
}

#[inline]
pub(crate) fn with_fields<T>(
    pairs: &[(impl ToValue, impl ToValue)],
    run: impl FnOnce(&[Pair<'_>]) -> T,
) -> T {
    let held: Few<_> =
        pairs.iter().map(|(field, value)| (field.to_bytes(), value.to_bytes())).collect();
    run(&held.iter().map(|(field, value)| (&**field, &**value)).collect::<Few<_>>())
}

#[inline]
pub(crate) fn with_entries<T>(
    pairs: &[(impl Key, impl ToValue)],
    run: impl FnOnce(&[Pair<'_>]) -> T,
) -> T {
    let held: Few<_> = pairs.iter().map(|(key, value)| (key.as_ref(), value.to_bytes())).collect();
    run(&held.iter().map(|(key, value)| (*key, &**value)).collect::<Few<_>>())
}
