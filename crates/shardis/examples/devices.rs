//! IoT devices: a status, recent events and tags for each, and a queue of commands by priority.

use std::time::Duration;

use shardis::recipes::{JobOptions, Namespace, Queue};
use shardis::{ManualClock, Result, Store, prelude::*};

fn main() -> Result<()> {
    let clock = ManualClock::new();
    let store = Store::builder().clock(clock.clone()).open()?;
    let devices = Namespace::new(&store, "SHOP").child("DEVICE");
    let (door, fridge) = (devices.entity("door"), devices.entity("fridge"));
    assert_eq!(door.key("STATUS"), "SHOP:DEVICE:{door}:STATUS");

    for device in [&door, &fridge] {
        // A device that stops reporting goes offline by itself.
        store.set_ex(device.key("STATUS"), "online", Duration::from_secs(60))?;
        store.sadd(device.key("TAGS"), "floor-1")?;
        for reading in 0..50 {
            store.lpush(device.key("EVENTS"), reading)?;
            store.ltrim(device.key("EVENTS"), 0..10)?;
        }
    }
    store.sadd(fridge.key("TAGS"), "cold")?;
    assert_eq!(store.sinter(&[door.key("TAGS"), fridge.key("TAGS")])?, ["floor-1"]);
    assert_eq!(store.lrange(door.key("EVENTS"), 8..)?, ["41", "40"]);

    let commands = Queue::new(&store, "commands", Duration::from_secs(30))?;
    commands.push("fridge: update")?;
    commands.push_with("door: lock", JobOptions { priority: 9, ..JobOptions::default() })?;
    let mut sent = Vec::new();
    while let Some(command) = commands.try_reserve()? {
        println!("{}", command.payload);
        commands.ack(&command)?;
        sent.push(command.payload);
    }
    assert_eq!(sent, ["door: lock", "fridge: update"]);

    clock.advance(Duration::from_secs(60));
    assert_eq!(store.get(door.key("STATUS"))?, None);
    assert_eq!((door.clear()?, devices.scan().count()), (2, 2));
    Ok(())
}
