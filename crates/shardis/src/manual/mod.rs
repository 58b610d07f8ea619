//! The manual. Its examples run as tests.

/// Each page defines its links as paths of files. The first definition of a link wins, so `links.md` makes them lead here.
macro_rules! pages {
    ($($name:ident: $file:literal,)*) => {$(
        #[doc = include_str!("links.md")]
        #[doc = include_str!(concat!("../../docs/", $file))]
        pub mod $name {}
    )*};
}

pages! {
    caching: "caching.md",
    collections: "collections.md",
    streams: "streams.md",
    recipes: "recipes.md",
    asynchronous: "async.md",
    monitoring: "monitoring.md",
    persistence: "persistence.md",
    hosting: "hosting.md",
    server: "server.md",
    scripts: "scripts.md",
    scaling: "scaling.md",
    commands: "commands.md",
    compatibility: "compatibility.md",
    performance: "performance.md",
    architecture: "architecture.md",
}

/// Has `cargo test` run the README's example. A package has that file in another place than the checkout does.
#[cfg(doctest)]
#[doc = include_str!(concat!("../../", env!("CARGO_PKG_README")))]
struct Readme;
