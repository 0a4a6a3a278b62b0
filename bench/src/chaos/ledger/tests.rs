//! Plays a sound queue to the ledger, and then one with each kind of fault.

use super::*;

const LEN: usize = 100;
const SENDER: u32 = 0;
const FIRST: u32 = 1;
const SECOND: u32 = 2;

fn ledger() -> Ledger<'static> {
    Ledger::new((0..Ledger::words_for(8)).map(|_| AtomicU64::new(0)).collect::<Vec<_>>().leak())
}

/// The bytes of a new message whose sender got as far as `step`.
fn message(ledger: Ledger, step: Step) -> Vec<u8> {
    let page = ledger.page_of(SENDER);
    let ticket = page.take_tickets(1).unwrap().start;
    page.sending(ticket, LEN, step);
    let mut bytes = vec![0; LEN];
    pattern::fill(&mut bytes, ticket);
    bytes
}

/// A ledger with one accepted message, which `FIRST` holds.
fn held_message() -> (Ledger<'static>, Vec<u8>, Receipt) {
    let ledger = ledger();
    let bytes = message(ledger, Step::Accepted);
    let receipt = ledger.page_of(FIRST).receive(&bytes, 1).unwrap();
    (ledger, bytes, receipt)
}

/// Has `SECOND` receive and release a message.
fn consume(ledger: Ledger, bytes: &[u8], deliveries: u32) -> Result<(), Fault> {
    let mut page = ledger.page_of(SECOND);
    let receipt = page.receive(bytes, deliveries)?;
    page.release(receipt, || ());
    Ok(())
}

#[test]
fn a_sound_queue_balances() {
    let ledger = ledger();
    consume(ledger, &message(ledger, Step::Accepted), 1).unwrap();
    consume(ledger, &message(ledger, Step::Committing), 1).unwrap();
    for step in [Step::Drafting, Step::Committing, Step::Abandoned] {
        message(ledger, step);
    }
    assert_eq!(ledger.audit(), Ok(Totals { released: 2, redeliveries: 0, never_sent: 3 }));
}

#[test]
fn a_death_or_a_giving_back_explains_a_redelivery() {
    for dies in [true, false] {
        let (ledger, bytes, receipt) = held_message();
        if dies {
            ledger.doom(FIRST)
        } else {
            ledger.page_of(FIRST).give_back(receipt, || ())
        }
        consume(ledger, &bytes, 2).unwrap();
        assert_eq!(ledger.audit(), Ok(Totals { released: 1, redeliveries: 1, never_sent: 0 }));
    }
}

#[test]
fn an_accepted_message_that_never_comes_is_lost() {
    let ledger = ledger();
    message(ledger, Step::Accepted);
    assert_eq!(ledger.audit(), Err(Fault::Lost(0)));
}

#[test]
fn a_message_that_stays_with_its_dead_holder_is_lost() {
    let (ledger, ..) = held_message();
    ledger.doom(FIRST);
    assert_eq!(ledger.audit(), Err(Fault::Lost(0)));
}

#[test]
fn a_message_given_back_for_good_is_lost() {
    let (ledger, _, receipt) = held_message();
    ledger.page_of(FIRST).give_back(receipt, || ());
    assert_eq!(ledger.audit(), Err(Fault::Lost(0)));
}

#[test]
fn only_a_death_excuses_an_unfinished_release() {
    let (ledger, _, receipt) = held_message();
    ledger.page_of(FIRST).holding(receipt, Step::Releasing);
    assert_eq!(ledger.audit(), Err(Fault::Lost(0)));
    ledger.doom(FIRST);
    assert!(ledger.audit().is_ok());
}

#[test]
fn a_draft_must_not_be_seen() {
    for step in [Step::Nothing, Step::Drafting, Step::Abandoned] {
        let ledger = ledger();
        assert_eq!(consume(ledger, &message(ledger, step), 1), Err(Fault::Uncommitted(0)));
    }
}

#[test]
fn a_send_that_fails_must_not_have_been_seen() {
    let ledger = ledger();
    consume(ledger, &message(ledger, Step::Committing), 1).unwrap();
    ledger.page_of(SENDER).sending(0, LEN, Step::Abandoned);
    assert_eq!(ledger.audit(), Err(Fault::Uncommitted(0)));
}

#[test]
fn a_wrong_byte_or_length_is_torn() {
    let ledger = ledger();
    let mut bytes = message(ledger, Step::Accepted);
    assert_eq!(consume(ledger, &bytes[..64], 1), Err(Fault::Torn { len: 64 }));
    bytes[LEN - 1] ^= 1;
    assert_eq!(consume(ledger, &bytes, 1), Err(Fault::Torn { len: LEN }));
}

#[test]
fn a_message_overwritten_while_held_is_torn() {
    let (ledger, _, receipt) = held_message();
    let other = message(ledger, Step::Accepted);
    assert_eq!(ledger.page_of(FIRST).reread(receipt, &other), Err(Fault::Torn { len: LEN }));
}

#[test]
fn one_senders_messages_must_come_in_order() {
    let ledger = ledger();
    let (earlier, later) = (message(ledger, Step::Accepted), message(ledger, Step::Accepted));
    let mut page = ledger.page_of(FIRST);
    page.receive(&later, 1).unwrap();
    assert_eq!(page.receive(&earlier, 1).unwrap_err(), Fault::OutOfOrder(0));
}

#[test]
fn a_released_message_must_not_come_again() {
    let (ledger, bytes, receipt) = held_message();
    ledger.page_of(FIRST).release(receipt, || ());
    ledger.doom(FIRST);
    assert_eq!(consume(ledger, &bytes, 2), Err(Fault::DeliveredAfterRelease(0)));
}

#[test]
fn a_live_holder_keeps_its_message() {
    let (ledger, bytes, _) = held_message();
    assert_eq!(consume(ledger, &bytes, 2), Err(Fault::TakenFromTheLiving(0)));
}

#[test]
fn a_redelivery_must_raise_the_count() {
    let (ledger, bytes, _) = held_message();
    ledger.doom(FIRST);
    assert_eq!(consume(ledger, &bytes, 1), Err(Fault::CountStoodStill(0)));
}

#[test]
fn a_count_may_skip_only_deliveries_that_a_death_hid() {
    let ledger = ledger();
    consume(ledger, &message(ledger, Step::Accepted), 2).unwrap();
    ledger.page_of(FIRST).taking(1);
    assert_eq!(ledger.audit(), Err(Fault::UnexplainedDeliveries { claimed: 1, explained: 0 }));
    ledger.doom(FIRST);
    assert!(ledger.audit().is_ok());
}
