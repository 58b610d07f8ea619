//! A string with a Rust value attached, which readers share instead of decoding the string.
//!
//! ```text
//! payload: | address of the `Attached` | address of the value | address of the value's `TypeId`, or 0 | bytes in all |
//! ```
//! With these words in the record, a hit goes straight to the value's reference count, and memory
//! accounting follows no pointer. Commands see only the string, and any change to the string drops
//! the value.

use std::any::{Any, TypeId};
use std::ptr;
use std::sync::Arc;

use shardis_heap::block_bytes;
use shardis_types::Value;

/// A Rust value of any type.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// A value to keep with a string.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// `None` only during `drop`.
    value: Option<AnyValue>,
    /// The type of `value`, or `None` if the value is hidden. `Attached::share` relies on this for
    /// safety.
    type_id: Option<&'static TypeId>,
    weight: usize,
}

impl Attachment {
    /// `weight` is the number of bytes that `value` counts for in the store's memory.
    pub fn new<T: Any + Send + Sync>(value: Arc<T>, weight: usize) -> Self {
        let weight = weight.min(isize::MAX as usize / 4);
        Self { value: Some(value), type_id: Some(const { &TypeId::of::<T>() }), weight }
    }

    /// Hides the value from [`Entry::attached`](crate::Entry::attached), for when the string must
    /// be read before the value is used.
    #[must_use]
    pub fn hidden(mut self) -> Self {
        self.type_id = None;
        self
    }

    /// The value.
    pub fn value(&self) -> &AnyValue {
        self.value.as_ref().expect("it has not been dropped")
    }
}

/// A value's destructor is the user's code, whose panic must not cut short a change to the store.
impl Drop for Attachment {
    fn drop(&mut self) {
        shardis_host::shielded(|| self.value = None);
    }
}

pub(crate) struct Attached {
    pub text: Value,
    pub attachment: Attachment,
}

impl Attached {
    pub fn bytes(&self) -> usize {
        let text = if self.text.len() > Value::MAX_INLINE_BYTES {
            block_bytes(self.text.len() + 16)
        } else {
            0
        };
        block_bytes(size_of::<Self>()) + text + self.attachment.weight
    }

    /// The words that follow this struct's address in the record's payload. See the module's
    /// header.
    pub fn shortcut(&self) -> [usize; 3] {
        let type_id = self.attachment.type_id.map_or(ptr::null(), ptr::from_ref);
        [
            Arc::as_ptr(self.attachment.value()).cast::<()>().expose_provenance(),
            type_id.expose_provenance(),
            self.bytes(),
        ]
    }

    /// The value, if it is a `T` and is not hidden.
    ///
    /// # Safety
    /// The arguments must be the first two words of the [shortcut](Self::shortcut) of a live
    /// `Attached`.
    #[inline(always)]
    pub unsafe fn share<T: Any>([value, type_id]: [usize; 2]) -> Option<Arc<T>> {
        // SAFETY: the `TypeId` is static, and is that of the value in the `Arc`. The live
        // attachment holds a strong count of that `Arc`.
        unsafe {
            let type_id = ptr::with_exposed_provenance::<TypeId>(type_id).as_ref()?;
            (*type_id == TypeId::of::<T>()).then(|| {
                let value = ptr::with_exposed_provenance::<T>(value);
                Arc::increment_strong_count(value);
                Arc::from_raw(value)
            })
        }
    }
}
