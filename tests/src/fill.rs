//! Random data of every type.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::contents::Calls;
use crate::generate::Request;

/// Bytes of a kind that the formats treat specially: integers of each width, or text that compresses.
fn element(rng: &mut SmallRng, kinds: u32) -> Vec<u8> {
    match rng.random_range(0..kinds) {
        0 => (rng.random::<i64>() >> rng.random_range(0..64)).to_string().into(),
        1 => (0..rng.random_range(0..20)).map(|_| rng.random()).collect(),
        2 => ["007", "-0", "", "+1", "12", "#S1 0 0 0 0\r\n"][rng.random_range(0..6)].into(),
        3 => b"ab".repeat(rng.random_range(10..200)),
        _ => {
            let len =
                [63, 64, 125, 126, 254, 4095, 4096, 16377, 16378, 16384][rng.random_range(0..10)];
            (0..len).map(|_| rng.random()).collect()
        }
    }
}

/// Makes a stream of these values, with a deleted entry and a group that has read a few.
fn stream_requests(rng: &mut SmallRng, key: &[u8], values: &[Vec<u8>]) -> Vec<Request> {
    let request = |text: &str| -> Request {
        text.split(' ').map(|word| if word == "K" { key.into() } else { word.into() }).collect()
    };
    let add = |(at, value): (usize, &Vec<u8>)| {
        let name = if rng.random_bool(0.8) { "name".into() } else { element(rng, 3) };
        [request(&format!("xadd K {}-{}", 1 + at / 3 * 1000, at % 3)), vec![name, value.clone()]]
            .concat()
    };
    let rest = [
        "xgroup create K g 0",
        "xreadgroup group g c count 5 streams K >",
        "xack K g 1-2",
        "xdel K 1-2 1001-2",
    ];
    values.iter().enumerate().map(add).chain(rest.map(request)).collect()
}

/// Writes `keys` keys of every type and encoding, in three databases, with deadlines in the year 2100.
pub fn fill(client: &mut impl Calls, seed: u64, keys: usize, with_field_deadlines: bool) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let deadline = |rng: &mut SmallRng| {
        Vec::from(rng.random_range(4_102_444_800_000u64..4_200_000_000_000).to_string())
    };
    let mut send =
        |request: Request| client.ask(&request.iter().map(|it| &it[..]).collect::<Vec<_>>());
    for at in 0..keys {
        send(vec!["select".into(), ["0", "1", "15"][at % 3].into()]);
        let key = [format!("{seed}:{at}:").into(), element(rng, 4)].concat();
        let key =
            if at % 11 == 0 { (seed as usize * 100_000 + at).to_string().into() } else { key };
        let (len, kinds) = match rng.random_range(0..8) {
            0 => (rng.random_range(130..700), rng.random_range(1..5)),
            _ => (rng.random_range(1..20), rng.random_range(1..6)),
        };
        let name = ["set", "rpush", "sadd", "zadd", "hset"][at % 5];
        let mut request = vec![name.into(), key.clone()];
        for _ in 0..if name == "set" { 1 } else { len } {
            let scores =
                ["inf", "-inf", "0", "-7", "1e300", "5e-324", &rng.random::<f64>().to_string()]
                    .map(Vec::from);
            request.extend((name == "zadd").then(|| scores[rng.random_range(0..7)].clone()));
            request.extend((0..1 + u32::from(name == "hset")).map(|_| element(rng, kinds)));
        }
        if name == "rpush" && at % 4 == 0 {
            stream_requests(rng, &key, &request[2..])
                .into_iter()
                .for_each(|request| _ = send(request));
        } else {
            send(request.clone());
        }
        if name == "hset" && with_field_deadlines && at % 2 == 0 {
            for field in request[2..].iter().step_by(4).take(30) {
                send(vec![
                    "hpexpireat".into(),
                    key.clone(),
                    deadline(rng),
                    "fields".into(),
                    "1".into(),
                    field.clone(),
                ]);
            }
        }
        if rng.random_bool(0.3) {
            send(vec!["pexpireat".into(), key, deadline(rng)]);
        }
    }
    send(vec!["select".into(), "0".into()]);
}
