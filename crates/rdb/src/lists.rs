//! Reading a list. A long list is decompressed on the calling thread and built on a second thread.

use std::thread;

use shardis_heap::HeapVec;
use shardis_list::{End, List};

use crate::containers::Container;
use crate::format::types;
use crate::{Fault, Input};

const SMALL_LIST_BYTES: usize = 512;
/// The fewest nodes for which a second thread is used. Fewer take less time to build than a thread
/// takes to start.
const MIN_SHARED_NODES: u64 = 128;
const BATCH_BYTES: usize = 256 << 10;
const QUEUED_BATCHES: usize = 2;

/// A node's container format and its bytes. With no container, the bytes are a single element.
type Node = (Option<Container>, Vec<u8>);

/// Reads a list of RDB type `number`. Returns `None` if a node is malformed.
pub(crate) fn read(
    input: &mut Input<'_>,
    number: u8,
    scratch: &mut Vec<u8>,
) -> Result<Option<List>, Fault> {
    let nodes = if number == types::LIST_ZIPLIST { 1 } else { input.length()? };
    if number == types::LIST || nodes < MIN_SHARED_NODES {
        return read_alone(input, (number, nodes), scratch);
    }
    thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded::<Vec<Node>>(QUEUED_BATCHES);
        let build = move || {
            let mut nodes = batches.into_iter().flatten();
            nodes.try_fold(List::new(), |mut list, (container, bytes)| {
                extend(&mut list, container, &bytes).map(|()| list)
            })
        };
        let Ok(builder) = thread::Builder::new().spawn_scoped(scope, build) else {
            return read_alone(input, (number, nodes), scratch);
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for left in (0..nodes).rev() {
            let Some(container) = container(input, number)? else { return Ok(None) };
            let node = input.string(scratch)?;
            bytes += size_of::<Node>() + node.len();
            batch.push((container, node.to_vec()));
            if bytes >= BATCH_BYTES || left == 0 {
                bytes = 0;
                // Sending fails if the builder has stopped at a malformed node.
                let Ok(()) = sender.send(std::mem::take(&mut batch)) else { break };
            }
        }
        drop(sender);
        Ok(builder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn read_alone(
    input: &mut Input<'_>,
    (number, nodes): (u8, u64),
    scratch: &mut Vec<u8>,
) -> Result<Option<List>, Fault> {
    let mut list = List::from_packed(HeapVec::with_capacity(SMALL_LIST_BYTES));
    for _ in 0..nodes {
        let Some(container) = container(input, number)? else { return Ok(None) };
        let Some(()) = extend(&mut list, container, input.string(scratch)?) else {
            return Ok(None);
        };
    }
    Ok(Some(list))
}

/// The container format of the next node: `Some(None)` for a plain element, and `None` if the node
/// is malformed.
#[inline]
fn container(input: &mut Input<'_>, number: u8) -> Result<Option<Option<Container>>, Fault> {
    Ok(match number {
        types::LIST => Some(None),
        types::LIST_OF_LISTPACKS => match input.length()? {
            1 => Some(None),
            2 => Some(Some(Container::Listpack)),
            _ => None,
        },
        _ => Some(Some(Container::Ziplist)),
    })
}

#[inline]
fn extend(list: &mut List, container: Option<Container>, bytes: &[u8]) -> Option<()> {
    let Some(container) = container else {
        list.push(End::Right, bytes);
        return Some(());
    };
    let mut elements = container.open(bytes)?;
    for element in &mut elements {
        element.with_bytes(|bytes| list.push(End::Right, bytes));
    }
    elements.was_whole().then_some(())
}
