//! A leaderboard: scores that grow, the top three, and a player's neighbours.

use shardis::{Result, Store, prelude::*};

fn main() -> Result<()> {
    let store = Store::new();
    for round in 1..=3 {
        for player in 1..=1000 {
            store.zincr_by("board", format!("player{player}"), f64::from(player * round))?;
        }
    }
    let top = store.zrevrange("board", 0..3)?;
    for (place, (player, score)) in (1..).zip(&top) {
        println!("{place}. {player} {score}");
    }
    assert_eq!(top[0], ("player1000".into(), 6000.0));

    let rank = store.zrevrank("board", "player500")?.expect("they have played");
    let around = store.zrevrange("board", rank.saturating_sub(1)..=rank + 1)?;
    println!("player500 is number {}, behind {}", rank + 1, around[0].0);
    assert_eq!((rank, &around[0].0, &around[2].0), (500, &"player501".into(), &"player499".into()));
    Ok(())
}
