//! What a command is, and the macro that declares a family of them.

use shardis_keyspace::{Access, Keyspace, Result};

use crate::run::pop::Popping;
use crate::{Footprint, Frame, Request};

/// Keeps other crates from implementing [`Command`].
pub trait Sealed {}

/// One Redis command with its arguments. The functions in [`cmd`](crate::cmd) make them.
pub trait Command: Sealed {
    /// What it answers.
    type Output;

    /// Notes the keys that it uses, and how.
    #[doc(hidden)]
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>);

    /// Puts it as a server takes it, and returns the function that reads the reply. That function
    /// holds nothing that is not `Send`, unless the command does.
    #[doc(hidden)]
    fn send(self, request: &mut Request) -> impl FnOnce(Frame) -> Result<Self::Output> + use<Self>;

    /// Where the elements that it returns belong, if it is a pop.
    #[doc(hidden)]
    fn popping(&self) -> Option<Popping<Self::Output>>;

    /// Does the work.
    #[doc(hidden)]
    fn apply(self, access: &mut Access<'_>) -> Result<Self::Output>;
}

/// Something that runs commands. The typed methods are all provided over [`Run::run`].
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

/// Declares a family's trait and, for each entry, its method, that of `Async`, its type and constructor in a module
/// `cmd`, and its [`Command`] impl. `uses` and `pops` see the arguments by reference, and `sends` and `runs` by value.
/// `notifies` gives Redis's name for its keyspace event, unless the function that it `runs` does.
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
                #[doc = concat!("What [`", stringify!($name), "()`] makes.")]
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

                #[inline]
                fn send(
                    self,
                    $request: &mut $crate::Request,
                ) -> impl FnOnce($crate::Frame) -> shardis_keyspace::Result<$output>
                    + use<$($($lifetime,)? $($generic),*)?>
                {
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
