//! The manual. Its examples run as tests.

/// Makes a module of each page. A page's links point at Markdown files, but the first definition of
/// a link wins, so `links.md` comes first and points them at these modules.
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

/// Makes `cargo test` run the README's example. Cargo supplies the path, which differs between a
/// checkout and a published package.
#[cfg(doctest)]
#[doc = include_str!(concat!("../../", env!("CARGO_PKG_README")))]
struct Readme;
