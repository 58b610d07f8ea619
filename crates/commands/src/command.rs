//! What a command is, and the macro that declares a family of them.

use shardis_keyspace::{Access, Keyspace, Result};

use crate::Footprint;
#[cfg(feature = "client")]
use crate::client::{Frame, Request};
use crate::run::pop::Popping;

/// Keeps other crates from implementing [`Command`] and [`Number`](crate::Number).
pub trait Sealed {}

/// One Redis command with its arguments. The functions in [`cmd`](crate::cmd) create commands.
pub trait Command: Sealed {
    /// What the command returns.
    type Output;

    /// Records which keys the command uses, and how it uses them.
    #[doc(hidden)]
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>);

    /// Writes the command as a request to a server, and returns the function that reads the reply.
    /// That function is `Send` if the command is.
    #[cfg(feature = "client")]
    #[doc(hidden)]
    fn send(self, request: &mut Request) -> impl FnOnce(Frame) -> Result<Self::Output> + use<Self>;

    /// If the command is a pop, returns where to put its elements back should its future be
    /// dropped.
    #[doc(hidden)]
    fn popping(&self) -> Option<Popping<Self::Output>>;

    /// Runs the command on a store.
    #[doc(hidden)]
    fn apply(self, access: &mut Access<'_>) -> Result<Self::Output>;
}

/// Something that runs commands. Every typed method calls [`Run::run`], so a wrapper of your own
/// gets all of those methods by implementing this trait and passing each command on to a store.
pub trait Run {
    /// Runs one command, atomically.
    fn run<C: Command>(&self, command: C) -> Result<C::Output>;
}

impl Run for Keyspace {
    #[inline(always)]
    fn run<C: Command>(&self, command: C) -> Result<C::Output> {
        let mut access = self.access();
        let output = command.apply(&mut access);
        access.finish(output)
    }
}

/// Wraps the server arm of a match on a [`Place`](crate::Place). The body is compiled only with the
/// feature `client`. Without that feature nothing implements [`Link`](crate::Link), so the arm is
/// unreachable.
macro_rules! on_server {
    ($link:ident => $body:expr) => {{
        #[cfg(feature = "client")]
        {
            $body
        }
        #[cfg(not(feature = "client"))]
        {
            let _ = $link;
            unreachable!("only a client links to a server")
        }
    }};
}

/// Declares a family of commands as a trait. Each entry becomes a method of that trait, a method of
/// `Async`, and a type and a constructor in a module `cmd`. An entry has these parts:
///
/// - `uses` notes the command's keys in a [`Footprint`]. It sees the arguments by reference.
/// - `pops`, for a pop, says where to put the elements back if its future is dropped.
/// - `notifies` gives Redis's name for the keyspace event, unless `runs` names the event itself.
/// - `sends` writes the request to a server, and gives the function that reads the reply.
/// - `runs` does the work on a store.
macro_rules! commands {
    (
        $(#[$family_doc:meta])*
        pub trait $family:ident { $($extra:item)* }
        $(
            $(#[$doc:meta])*
            $command:ident: fn $name:ident
                $(<$($lifetime:lifetime,)? $($generic:ident $(: $bound:path)?),*>)?
                ($($argument:ident: $type:ty),*) -> $output:ty,
                uses |$footprint:ident| $uses:expr,
                $(pops $pops:expr,)?
                $(notifies $event:expr,)?
                sends |$request:ident| $sends:expr,
                runs |$access:ident| $runs:expr;
        )*
    ) => {
        $(#[$family_doc])*
        pub trait $family: $crate::Run {
            $(
                $(#[$doc])*
                #[inline]
                fn $name $(<$($lifetime,)? $($generic $(: $bound)?),*>)? (
                    &self, $($argument: $type),*
                ) -> shardis_keyspace::Result<$output> {
                    self.run(cmd::$name($($argument),*))
                }
            )*
            $($extra)*
        }

        impl<T: $crate::Run> $family for T {}

        impl<Store: $crate::Backend> $crate::Async<Store> {
            $(
                $(#[$doc])*
                #[inline(always)]
                pub fn $name $(<$($lifetime,)? $($generic $(: $bound)?),*>)? (
                    &self, $($argument: $type),*
                ) -> impl Future<Output = shardis_keyspace::Result<$output>> {
                    self.run(cmd::$name($($argument),*))
                }
            )*
        }

        pub(crate) mod cmd {
            use super::*;
            $(
                #[doc = concat!("The command that [`", stringify!($name), "()`] creates.")]
                #[must_use = "a command does nothing until it is run"]
                pub struct $command $(<$($lifetime,)? $($generic $(: $bound)?),*>)? {
                    $(pub(super) $argument: $type,)*
                    generics: std::marker::PhantomData<fn() -> ($($(Box<$generic>,)*)?)>,
                }

                $(#[$doc])*
                #[inline(always)]
                pub fn $name $(<$($lifetime,)? $($generic $(: $bound)?),*>)? (
                    $($argument: $type),*
                ) -> $command $(<$($lifetime,)? $($generic),*>)? {
                    $command { $($argument,)* generics: std::marker::PhantomData }
                }
            )*
        }

        $(
            /// Shows the command and its keys, but no values, which may be secret.
            impl $(<$($lifetime,)? $($generic $(: $bound)?),*>)? std::fmt::Debug
                for cmd::$command $(<$($lifetime,)? $($generic),*>)?
            {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    let mut footprint = $crate::Footprint::default();
                    $crate::Command::footprint(self, &mut footprint);
                    footprint.describe(stringify!($name), f)
                }
            }

            impl $(<$($lifetime,)? $($generic $(: $bound)?),*>)? $crate::command::Sealed
                for cmd::$command $(<$($lifetime,)? $($generic),*>)? {}

            impl $(<$($lifetime,)? $($generic $(: $bound)?),*>)? $crate::Command
                for cmd::$command $(<$($lifetime,)? $($generic),*>)?
            {
                type Output = $output;

                #[allow(unused_variables, reason = "most arguments are not keys")]
                #[inline]
                fn footprint<'f>(&'f self, $footprint: &mut $crate::Footprint<'f>) {
                    let Self { $($argument,)* .. } = self;
                    $uses;
                }

                #[cfg(feature = "client")]
                #[inline]
                fn send(
                    self,
                    $request: &mut $crate::Request,
                ) -> impl FnOnce($crate::Frame) -> shardis_keyspace::Result<$output>
                    + use<$($($lifetime,)? $($generic),*)?>
                {
                    #[allow(unused_imports, reason = "most commands need only the request's methods")]
                    use $crate::client::*;
                    let Self { $($argument,)* .. } = self;
                    $sends
                }

                #[allow(unused_variables, reason = "most commands are not pops")]
                #[inline]
                fn popping(&self) -> Option<$crate::run::pop::Popping<$output>> {
                    let Self { $($argument,)* .. } = self;
                    None$(.or($pops))?
                }

                #[inline(always)]
                fn apply(
                    self,
                    $access: &mut shardis_keyspace::Access<'_>,
                ) -> shardis_keyspace::Result<$output> {
                    let Self { $($argument,)* .. } = self;
                    $($access.name_event($event);)?
                    $runs
                }
            }
        )*
    };
}
