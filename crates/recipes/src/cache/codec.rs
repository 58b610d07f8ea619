//! How a cache's values become bytes.

use shardis_commands::{FromValue, ToValue};

/// Turns values into bytes and back. An error is the reason, in words.
pub trait Codec<V> {
    /// Whether decoding is about as fast as copying. It then runs under a store's lock, which saves the copy.
    const IS_CHEAP: bool = false;

    /// The bytes to store.
    fn encode(value: &V) -> Result<Vec<u8>, String>;

    /// The value that was stored.
    fn decode(bytes: &[u8]) -> Result<V, String>;
}

/// Text, bytes and numbers, stored as `set` stores them.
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

/// Any serde type, stored as JSON.
#[cfg(feature = "serde")]
#[derive(Clone, Copy, Debug)]
pub struct Json;

#[cfg(feature = "serde")]
impl<V: serde::Serialize + serde::de::DeserializeOwned> Codec<V> for Json {
    /// JSON writes NaN as null, which would then miss on every read.
    fn encode(value: &V) -> Result<Vec<u8>, String> {
        let bytes = serde_json::to_vec(value).map_err(|error| error.to_string())?;
        if bytes.windows(4).any(|word| word == b"null") {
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
