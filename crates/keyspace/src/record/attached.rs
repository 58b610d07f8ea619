//! A string with a Rust value attached, which readers share instead of decoding the string.
//!
//! ```text
//! payload: | address of the `Attached` | address of the value | address of the value's `TypeId`, or 0 | bytes in all |
//! ```
//! So a hit goes from the record straight to the value's count, and the accounts follow no pointer. Commands see only
//! the string, and any change to that drops the value.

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
    /// Absent only once it has been taken to be dropped.
    value: Option<AnyValue>,
    /// Invariant: if there is one, it is that of `value`.
    type_id: Option<&'static TypeId>,
    weight: usize,
}

impl Attachment {
    /// `weight` is the memory that `value` is counted for.
    pub fn new<T: Any + Send + Sync>(value: Arc<T>, weight: usize) -> Self {
        let weight = weight.min(isize::MAX as usize / 4);
        Self { value: Some(value), type_id: Some(const { &TypeId::of::<T>() }), weight }
    }

    /// Keeps it from [`Entry::attached`](crate::Entry::attached), for a value whose string must be read first.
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

    /// The other words of its record's payload.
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
    /// The words start the [shortcut](Self::shortcut) of one that is alive.
    #[inline(always)]
    pub unsafe fn share<T: Any>([value, type_id]: [usize; 2]) -> Option<Arc<T>> {
        // SAFETY: the type's id is static, and says what the `Arc` holds. The attachment has a count of that.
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
