//! A server that echoes, and a check that the codecs read back what they write and survive any bytes. The fuzzer uses it too.

use std::cell::RefCell;

use shardis_resp::{Protocol, Writer};
use shardis_script::{Engine, Server};

/// Replies with a command's last word, and stops a script after so many steps.
struct Echo {
    out: Writer,
    protocol: Protocol,
    steps: u32,
}

impl Server for Echo {
    fn call(&mut self, args: &[&[u8]]) -> &[u8] {
        self.out.clear(0);
        self.out.bulk(args[args.len() - 1]);
        self.out.as_bytes()
    }

    fn knows(&self, _: &[&[u8]]) -> bool {
        true
    }

    fn protocol(&mut self) -> &mut Protocol {
        &mut self.protocol
    }

    fn interruption(&mut self) -> Option<&'static str> {
        self.steps = self.steps.saturating_sub(1);
        (self.steps == 0).then_some("stopped")
    }
}

thread_local! {
    pub static ENGINE: RefCell<Engine> = Engine::new(16 << 20).unwrap().into();
}

/// The raw reply to a script.
pub fn eval(script: &[u8], args: &[&[u8]]) -> String {
    let (mut out, mut server) = (
        Writer::default(),
        Echo { out: Writer::default(), protocol: Protocol::Resp2, steps: 200_000 },
    );
    ENGINE.with_borrow_mut(|engine| match engine.load(script, false) {
        Ok(sha) => engine.run(sha, [&[], args], &mut server, &mut out),
        Err(why) => out.error(why),
    });
    String::from_utf8_lossy(out.as_bytes()).into()
}

const CHECK: &str = "
    local bytes = ARGV[1]
    local function same(a, b, depth)
        if type(a) ~= 'table' then return a == b or a ~= a or tostring(a) == tostring(b) end
        for key, value in pairs(a) do
            if depth < 14 and type(key) ~= 'table' and not (type(b) == 'table' and same(value, b[key], depth + 1)) then return false end
        end
        return true
    end
    -- As in Redis, a table below 16 others is packed as nil, which cannot be read back as a key.
    local function has_deep_key(outer, depth)
        if type(outer) ~= 'table' or depth > 16 then return false end
        for key, value in pairs(outer) do
            if depth == 16 and type(key) == 'table' or has_deep_key(key, depth + 1) or has_deep_key(value, depth + 1) then return true end
        end
        return false
    end
    for _, codec in ipairs {{cjson.decode, cjson.encode}, {cmsgpack.unpack, cmsgpack.pack}} do
        assert(codec[1](codec[2](bytes)) == bytes)
        local is_read, value = pcall(codec[1], bytes)
        assert(is_read or type(value) == 'string')
        local is_written, again = pcall(codec[2], is_read and value)
        assert(not is_written or has_deep_key(value, 1) or same(is_read and value, codec[1](again), 0))
    end
    local format, data = bytes:sub(1, 12), bytes:sub(13)
    local values = {pcall(struct.unpack, format, data)}
    pcall(struct.pack, format, unpack(values, 2))
    pcall(struct.size, format)
    assert(struct.unpack('>I4c0', struct.pack('>I4c0', #bytes, bytes)) == bytes)
    return 'sound'";

/// Takes `bytes` as input to each codec, and as a script.
pub fn run(bytes: &[u8]) {
    let reply = eval(CHECK.as_bytes(), &[bytes]);
    assert!(reply == "$5\r\nsound\r\n", "{reply}");
    assert!(eval(bytes, &[]).ends_with("\r\n"));
}
