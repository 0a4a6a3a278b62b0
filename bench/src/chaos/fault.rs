//! The ways in which a queue can break its promises, as the ledger sees them.

use thiserror::Error;

/// A broken promise. Each message is known by its ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Fault {
    #[error("a message of {len} bytes is torn: no sender wrote it so")]
    Torn { len: usize },
    #[error("message {0} was delivered, but never committed")]
    Uncommitted(u64),
    #[error("message {0} came after a later one from the same sender")]
    OutOfOrder(u64),
    #[error("message {0} was delivered again, and its delivery count did not rise")]
    CountStoodStill(u64),
    #[error("message {0} was delivered again after its release")]
    DeliveredAfterRelease(u64),
    #[error("message {0} was delivered again while a live receiver held it")]
    TakenFromTheLiving(u64),
    #[error(
        "delivery counts tell of {claimed} deliveries that nobody saw, and deaths explain only {explained}"
    )]
    UnexplainedDeliveries { claimed: u64, explained: u64 },
    #[error("message {0} is lost: no receiver released it")]
    Lost(u64),
}
