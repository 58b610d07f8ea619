//! How a cache's values become bytes.

use std::marker::PhantomData;
use std::sync::Arc;

use shardis_commands::{FromValue, ToValue};
use shardis_keyspace::{AnyValue, Attachment, Entry};

/// Turns values into bytes and back. An error is a message that says what went wrong.
pub trait Codec<V> {
    /// Whether decoding is about as fast as copying. If so, decoding runs under the store's lock,
    /// which saves copying the bytes out first.
    const IS_CHEAP: bool = false;

    /// Encodes a value as the bytes to store.
    fn encode(value: &V) -> Result<Vec<u8>, String>;

    /// Decodes a value from the stored bytes.
    fn decode(bytes: &[u8]) -> Result<V, String>;

    /// Whether a store keeps each decoded value beside its bytes. If so, the codec implements
    /// `attachment`, `attached` and `downcast`.
    #[doc(hidden)]
    const IS_SHARED: bool = false;

    #[doc(hidden)]
    fn attachment(_value: &V, _heap_bytes: usize) -> Option<Attachment> {
        None
    }

    #[doc(hidden)]
    fn attached(_entry: Entry<'_>) -> Option<V> {
        None
    }

    #[doc(hidden)]
    fn downcast(_value: AnyValue) -> Option<V> {
        None
    }
}

/// The codec of [`Cache::shared`](super::Cache::shared). It holds values in an `Arc`, and encodes
/// them with `C`.
#[derive(Clone, Copy, Debug)]
pub struct Shared<C>(PhantomData<C>);

impl<T: Send + Sync + 'static, C: Codec<T>> Codec<Arc<T>> for Shared<C> {
    const IS_SHARED: bool = true;

    fn encode(value: &Arc<T>) -> Result<Vec<u8>, String> {
        C::encode(value)
    }

    fn decode(bytes: &[u8]) -> Result<Arc<T>, String> {
        C::decode(bytes).map(Arc::new)
    }

    fn attachment(value: &Arc<T>, heap_bytes: usize) -> Option<Attachment> {
        /// An `Arc`'s counts, and the allocator's header.
        const OVERHEAD: usize = 32;
        Some(Attachment::new(value.clone(), heap_bytes.saturating_add(size_of::<T>() + OVERHEAD)))
    }

    #[inline(always)]
    fn attached(entry: Entry<'_>) -> Option<Arc<T>> {
        entry.attached()
    }

    fn downcast(value: AnyValue) -> Option<Arc<T>> {
        value.downcast().ok()
    }
}

/// The codec of [`Cache::in_memory`](super::Cache::in_memory). It stores a fixed placeholder for
/// every value, and never decodes one.
#[derive(Clone, Copy, Debug)]
pub struct InMemory;

impl<T> Codec<T> for InMemory {
    fn encode(_: &T) -> Result<Vec<u8>, String> {
        Ok(b"(in memory)".into())
    }

    fn decode(_: &[u8]) -> Result<T, String> {
        Err("it was kept in memory only".into())
    }
}

/// The codec for text, bytes and numbers. It stores them as the `set` command does.
#[derive(Clone, Copy, Debug)]
pub struct Plain;

impl<V: ToValue + FromValue> Codec<V> for Plain {
    const IS_CHEAP: bool = true;

    fn encode(value: &V) -> Result<Vec<u8>, String> {
        Ok(value.to_bytes().to_vec())
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<V, String> {
        V::from_bytes(bytes).map_err(|_| format!("it is no {}", std::any::type_name::<V>()))
    }
}

/// The codec for any serde type. It stores values as JSON.
#[cfg(feature = "serde")]
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[cfg(feature = "serde")]
impl<V: serde::Serialize + serde::de::DeserializeOwned> Codec<V> for Json {
    /// Fails for a value whose JSON has a `null` and does not decode. JSON writes NaN as `null`, so
    /// such an entry would miss on every read.
    fn encode(value: &V) -> Result<Vec<u8>, String> {
        let bytes = serde_json::to_vec(value).map_err(|error| error.to_string())?;
        if memchr::memmem::find(&bytes, b"null").is_some() {
            <Self as Codec<V>>::decode(&bytes)
                .map_err(|why| format!("it would not read back: {why}"))?;
        }
        Ok(bytes)
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<V, String> {
        serde_json::from_slice(bytes).map_err(|error| error.to_string())
    }
}
