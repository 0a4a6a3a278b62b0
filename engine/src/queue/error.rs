//! Why a send or a receive did not happen. Each form has a type with just the outcomes it can have.

use super::Blocker;
use crate::{Error, ErrorKind};

/// Something other than corelane wrote to a queue's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the queue's memory is damaged ({0}); remove the queue and make it again")]
pub struct Damaged(pub(super) &'static str);

impl From<Damaged> for Error {
    fn from(damage: Damaged) -> Self {
        Self::new(ErrorKind::Damaged, damage)
    }
}

/// A payload does not have the length or the alignment of the type asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a payload of {len} bytes cannot be read as {target}: {cause}")]
pub struct CastError {
    len: usize,
    target: &'static str,
    cause: &'static str,
}

impl CastError {
    pub(super) fn new<T: ?Sized>(len: usize, cause: bytemuck::PodCastError) -> Self {
        let cause = match cause {
            bytemuck::PodCastError::TargetAlignmentGreaterAndInputNotAligned => {
                "it is not aligned for it; send it with `Sender::with_cache_line_alignment`"
            }
            _ => "the sizes differ",
        };
        Self { len, target: std::any::type_name::<T>(), cause }
    }
}

/// Every way in which an operation can end without its result.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stop {
    WouldWait,
    TimedOut(Option<Blocker>),
    Interrupted,
    Closed,
    TooLarge { len: usize, capacity: usize },
    NoSenders,
    SelfBlocked,
    Forked,
    Damaged(Damaged),
}

impl From<Damaged> for Stop {
    fn from(damage: Damaged) -> Self {
        Self::Damaged(damage)
    }
}

/// Defines an error type from the names of its outcomes, so that each is described once.
macro_rules! outcomes {
    ($(#[$doc:meta])* $name:ident: $($outcome:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [] [] $($outcome)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($variants:tt)*] [$($arms:tt)*]) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum $name {
            $($variants)*
            /// The handle was inherited through `fork`.
            #[error("this handle belongs to the parent process; make a new one from the queue")]
            Forked,
            /// Something other than corelane wrote to the queue's memory.
            #[error(transparent)]
            Damaged(Damaged),
        }

        impl $name {
            #[cold]
            pub(super) fn from_stop(stop: Stop) -> Self {
                match stop {
                    $($arms)*
                    Stop::Forked => Self::Forked,
                    Stop::Damaged(damage) => Self::Damaged(damage),
                    _ => unreachable!("this operation cannot end with {stop:?}"),
                }
            }
        }
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] Full $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// There is no room now.
            #[error("the queue has no room for the message now")]
            Full,
        ] [$($a)* Stop::WouldWait => Self::Full,] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] Empty $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// No message is ready now.
            #[error("no message is ready now")]
            Empty,
        ] [$($a)* Stop::WouldWait => Self::Empty,] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] TimedOut $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// The time ran out.
            #[error("timed out waiting for the queue{}", blocker.map(|b| format!(": {b}")).unwrap_or_default())]
            TimedOut {
                /// Whose draft or held message was in the way, if anyone's.
                blocker: Option<Blocker>,
            },
        ] [$($a)* Stop::TimedOut(blocker) => Self::TimedOut { blocker },] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] Interrupted $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// An [`Interrupter`](super::Interrupter) ended the wait.
            #[error("another thread interrupted the wait")]
            Interrupted,
        ] [$($a)* Stop::Interrupted => Self::Interrupted,] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] SelfBlocked $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// The wait could never end, because this receiver's borrowed messages keep the queue full.
            #[error("this receiver's own messages keep the queue full; drop the oldest first, or use a larger queue")]
            SelfBlocked,
        ] [$($a)* Stop::SelfBlocked => Self::SelfBlocked,] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] Sending $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// The queue has been closed.
            #[error("the queue is closed and takes no more messages")]
            Closed,
            /// The message could not fit even into the empty queue.
            #[error("a message of {len} bytes is larger than the queue's {capacity} bytes; use a larger queue")]
            TooLarge {
                /// The message's length.
                len: usize,
                /// The queue's byte capacity.
                capacity: usize,
            },
        ] [$($a)*
            Stop::Closed => Self::Closed,
            Stop::TooLarge { len, capacity } => Self::TooLarge { len, capacity },
        ] $($rest)*);
    };
    (@ $(#[$doc:meta])* $name:ident [$($v:tt)*] [$($a:tt)*] Receiving $($rest:ident)*) => {
        outcomes!(@ $(#[$doc])* $name [$($v)*
            /// The queue has been closed, and nothing is left for this receiver.
            #[error("the queue is closed and has no more messages")]
            Closed,
            /// All senders have gone and nothing is left. Only after
            /// [`Receiver::until_senders_leave`](super::Receiver::until_senders_leave).
            #[error("every sender has gone and the queue has no more messages")]
            NoSenders,
        ] [$($a)* Stop::Closed => Self::Closed, Stop::NoSenders => Self::NoSenders,] $($rest)*);
    };
}

outcomes! {
    /// Why a send that waits without limit failed. Nothing was sent.
    SendError: Sending Interrupted
}
outcomes! {
    /// Why a send that does not wait failed. Nothing was sent.
    TrySendError: Full Sending
}
outcomes! {
    /// Why a send with a timeout failed. Nothing was sent.
    SendTimeoutError: TimedOut Sending Interrupted
}
outcomes! {
    /// Why a receive that waits without limit gave no message.
    RecvError: Receiving Interrupted SelfBlocked
}
outcomes! {
    /// Why a receive that does not wait gave no message.
    TryRecvError: Empty Receiving
}
outcomes! {
    /// Why a receive with a timeout gave no message.
    RecvTimeoutError: TimedOut Receiving Interrupted SelfBlocked
}
