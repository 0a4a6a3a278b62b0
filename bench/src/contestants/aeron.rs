//! Aeron over IPC, through its C API: messages are claimed and read in place, up to the largest
//! frame.
//!
//! Each lane has its own media driver, which the sender runs when it is held back or has time to
//! spare. No third thread competes for the two CPUs that every contestant gets. Nothing is ever
//! closed: the ends last as long as their worker process, and the lane's directory goes with its
//! lease.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::{slice, thread};

use anyhow::{Result, bail};
use rusteron_media_driver::bindings::*;

use super::polling::Polling;
use super::{Lane, Lease, Receiver, Sender, Transport};
use crate::scratch::Scratch;

const STREAM: i32 = 1;
const MIN_TERM_BYTES: usize = 64 << 10;
const MAX_FRAME_BYTES: usize = 65_504;
const FRAME_HEADER_BYTES: usize = 32;
const FRAGMENTS_PER_POLL: usize = 256;
/// Nobody sends heartbeats between rounds, so no timeout may run out during a case.
const PATIENCE_MS: u64 = 24 * 3600 * 1000;

/// A shared or an exclusive publication, and one subscription. The lane's buffer size is the term
/// length.
pub struct Aeron<const EXCLUSIVE: bool>;

impl<const EXCLUSIVE: bool> Transport for Aeron<EXCLUSIVE> {
    type Sender = Publication<EXCLUSIVE>;
    type Receiver = Image;

    fn suits(lane: &Lane) -> bool {
        let term = lane.buffer_bytes;
        let fits =
            term.is_power_of_two() && term >= MIN_TERM_BYTES && lane.needs.max_len <= term / 8;
        // Its subscribers each get every message; they cannot compete.
        fits && !lane.needs.many_to_many && !lane.needs.sleeping
    }

    fn prepare(lane: &mut Lane, scratch: &Scratch) -> Result<Lease> {
        let name = scratch.name();
        lane.address = format!("{}/aeron", name.directory()?);
        Ok(Box::new(name))
    }

    fn sender(lane: &Lane) -> Result<Self::Sender> {
        let driver = Driver::start(lane)?;
        let client = connect(lane)?;
        let channel = CString::new(format!(
            "aeron:ipc?term-length={}|mtu={}",
            lane.buffer_bytes,
            frame_bytes(lane)
        ))?;
        let mut publication = Publication {
            shared: null_mut(),
            exclusive: null_mut(),
            driver,
            max_claim: max_claim(lane),
            staging: vec![0; lane.needs.max_len],
            polling: Polling::on(lane),
        };
        let Publication { shared, exclusive, driver, .. } = &mut publication;
        let mut request = null_mut();
        // SAFETY: the client is live and used by this thread alone, a request is polled only until
        // it completes, and a publication is used only once its request has.
        unsafe {
            let step = || driver.work().and_then(|()| check(aeron_main_do_work(client)));
            if EXCLUSIVE {
                check(aeron_async_add_exclusive_publication(
                    &mut request,
                    client,
                    channel.as_ptr(),
                    STREAM,
                ))?;
                drive(step, || aeron_async_add_exclusive_publication_poll(exclusive, request))?;
                drive(step, || aeron_exclusive_publication_is_connected(*exclusive).into())?;
            } else {
                check(aeron_async_add_publication(&mut request, client, channel.as_ptr(), STREAM))?;
                drive(step, || aeron_async_add_publication_poll(shared, request))?;
                drive(step, || aeron_publication_is_connected(*shared).into())?;
            }
        }
        Ok(publication)
    }

    fn receiver(lane: &Lane) -> Result<Image> {
        let client = connect(lane)?;
        let (mut request, mut subscription) = (null_mut(), null_mut());
        // SAFETY: the client is live and used by this thread alone, the request is polled only
        // until it completes, and the subscription is used only once it has. The image is retained,
        // and never released.
        let image = unsafe {
            let step = || check(aeron_main_do_work(client));
            let (channel, none) = (c"aeron:ipc".as_ptr(), null_mut());
            check(aeron_async_add_subscription(
                &mut request,
                client,
                channel,
                STREAM,
                None,
                none,
                None,
                none,
            ))?;
            drive(step, || aeron_async_add_subscription_poll(&mut subscription, request))?;
            drive(step, || aeron_subscription_image_count(subscription))?;
            aeron_subscription_image_at_index(subscription, 0)
        };
        let assembly = (lane.needs.max_len > max_claim(lane)).then(Vec::new);
        Ok(Image { image, assembly, polling: Polling::on(lane) })
    }
}

fn frame_bytes(lane: &Lane) -> usize {
    MAX_FRAME_BYTES.min(lane.buffer_bytes / 8)
}

fn max_claim(lane: &Lane) -> usize {
    frame_bytes(lane) - FRAME_HEADER_BYTES
}

/// A media driver with no threads of its own.
struct Driver(*mut aeron_driver_t);

impl Driver {
    fn start(lane: &Lane) -> Result<Self> {
        let directory = CString::new(lane.address.as_str())?;
        let (mut context, mut driver) = (null_mut(), null_mut());
        // SAFETY: each pointer is used only after the call that makes it has succeeded; the path is
        // copied.
        unsafe {
            check(aeron_driver_context_init(&mut context))?;
            check(aeron_driver_context_set_dir(context, directory.as_ptr()))?;
            let invoker = aeron_threading_mode_t::AERON_THREADING_MODE_INVOKER;
            check(aeron_driver_context_set_threading_mode(context, invoker))?;
            check(aeron_driver_context_set_term_buffer_sparse_file(context, false))?;
            check(aeron_driver_context_set_client_liveness_timeout_ns(
                context,
                PATIENCE_MS * 1_000_000,
            ))?;
            check(aeron_driver_context_set_publication_unblock_timeout_ns(
                context,
                2 * PATIENCE_MS * 1_000_000,
            ))?;
            check(aeron_driver_init(&mut driver, context))?;
            check(aeron_driver_start(driver, true))?;
        }
        Ok(Self(driver))
    }

    /// One duty cycle: it answers clients, clears used buffers and moves the publication's limit.
    fn work(&self) -> Result<()> {
        // SAFETY: the driver was started and is never closed; its pointer keeps it on this thread.
        check(unsafe { aeron_driver_main_do_work(self.0) })
    }
}

/// Makes a client with no threads of its own, once the lane's driver is there.
fn connect(lane: &Lane) -> Result<*mut aeron_t> {
    let directory = CString::new(lane.address.as_str())?;
    let (mut context, mut client) = (null_mut(), null_mut());
    // SAFETY: each pointer is used only after the call that makes it has succeeded; the path is
    // copied.
    unsafe {
        check(aeron_context_init(&mut context))?;
        check(aeron_context_set_dir(context, directory.as_ptr()))?;
        check(aeron_context_set_use_conductor_agent_invoker(context, true))?;
        check(aeron_context_set_pre_touch_mapped_memory(context, true))?;
        check(aeron_context_set_driver_timeout_ms(context, PATIENCE_MS))?;
        check(aeron_init(&mut client, context))?;
        check(aeron_start(client))?;
    }
    Ok(client)
}

/// Repeats `step` until `outcome` is a success (positive) or an error (negative).
fn drive(step: impl Fn() -> Result<()>, mut outcome: impl FnMut() -> c_int) -> Result<()> {
    loop {
        step()?;
        match outcome() {
            0 => thread::yield_now(),
            status => return check(status),
        }
    }
}

#[inline(always)]
fn check(status: c_int) -> Result<()> {
    if status < 0 {
        // SAFETY: Aeron keeps a terminated message for each thread, which is copied before the next
        // call.
        bail!("Aeron: {}", unsafe { CStr::from_ptr(aeron_errmsg()) }.to_string_lossy());
    }
    Ok(())
}

/// The sending end. Of its two pointers, the one that `EXCLUSIVE` names is set.
pub struct Publication<const EXCLUSIVE: bool> {
    shared: *mut aeron_publication_t,
    exclusive: *mut aeron_exclusive_publication_t,
    driver: Driver,
    max_claim: usize,
    /// Where a message too long to claim is written, for Aeron to copy in fragments.
    staging: Vec<u8>,
    polling: Polling,
}

impl<const EXCLUSIVE: bool> Publication<EXCLUSIVE> {
    /// Repeats a claim or an offer until it gives a position.
    #[inline(always)]
    fn insist(&self, mut attempt: impl FnMut() -> i64) -> Result<()> {
        loop {
            match attempt() {
                0.. => return Ok(()),
                refusal => self.recover(refusal as i32)?,
            }
        }
    }

    #[cold]
    fn recover(&self, refusal: i32) -> Result<()> {
        match refusal {
            AERON_PUBLICATION_ADMIN_ACTION => Ok(()),
            AERON_PUBLICATION_BACK_PRESSURED | AERON_PUBLICATION_NOT_CONNECTED => {
                self.polling.pause();
                self.driver.work()
            }
            _ => check(refusal),
        }
    }
}

impl<const EXCLUSIVE: bool> Sender for Publication<EXCLUSIVE> {
    #[inline(always)]
    fn send(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        if len > self.max_claim {
            fill(&mut self.staging[..len]);
            let message = self.staging.as_ptr();
            // SAFETY: the publication is live, and `staging` has `len` bytes.
            return self.insist(|| unsafe {
                if EXCLUSIVE {
                    aeron_exclusive_publication_offer(
                        self.exclusive,
                        message,
                        len,
                        None,
                        null_mut(),
                    )
                } else {
                    aeron_publication_offer(self.shared, message, len, None, null_mut())
                }
            });
        }
        let mut claim = aeron_buffer_claim_t::default();
        // SAFETY: the publication is live. A claim that succeeds gives this thread `len` mapped
        // bytes until its commit.
        unsafe {
            self.insist(|| {
                if EXCLUSIVE {
                    aeron_exclusive_publication_try_claim(self.exclusive, len, &mut claim)
                } else {
                    aeron_publication_try_claim(self.shared, len, &mut claim)
                }
            })?;
            fill(slice::from_raw_parts_mut(claim.data, len));
            check(aeron_buffer_claim_commit(&mut claim))
        }
    }

    fn idle(&mut self) -> Result<()> {
        self.driver.work()
    }
}

/// The receiving end: the subscription's one image, which is quicker to poll than the subscription.
pub struct Image {
    image: *mut aeron_image_t,
    /// The fragments so far, on a lane whose messages may not fit one frame.
    assembly: Option<Vec<u8>>,
    polling: Polling,
}

impl Receiver for Image {
    #[inline(always)]
    fn recv(&mut self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let Some(assembly) = &mut self.assembly else {
            return poll(self.image, self.polling, |message, _| visit(message));
        };
        let mut whole = false;
        while !whole {
            poll(self.image, self.polling, |fragment, flags| {
                assembly.extend_from_slice(fragment);
                if flags() & LAST_FRAGMENT != 0 {
                    visit(assembly);
                    assembly.clear();
                    whole = true;
                }
            })?;
        }
        Ok(())
    }
}

/// The frame flag that ends a message.
const LAST_FRAGMENT: u8 = 0x40;

/// Waits for fragments, and shows each to `visit` with a way to ask for its flags.
#[inline(always)]
fn poll<F: FnMut(&[u8], &dyn Fn() -> u8)>(
    image: *mut aeron_image_t,
    polling: Polling,
    mut visit: F,
) -> Result<()> {
    unsafe extern "C-unwind" fn handler<F: FnMut(&[u8], &dyn Fn() -> u8)>(
        visit: *mut c_void,
        fragment: *const u8,
        len: usize,
        header: *mut aeron_header_t,
    ) {
        // SAFETY: `visit` is the closure that `poll` lends for the call. Aeron keeps the fragment
        // and its header unchanged until this returns.
        unsafe {
            let flags = || {
                let mut values = aeron_header_values_t::default();
                aeron_header_values(header, &mut values);
                values.frame.flags
            };
            (*visit.cast::<F>())(slice::from_raw_parts(fragment, len), &flags);
        }
    }
    check(polling.until(|| {
        // SAFETY: the image is retained, and `handler::<F>` gets the `F` that it expects.
        let count = unsafe {
            aeron_image_poll(image, Some(handler::<F>), (&raw mut visit).cast(), FRAGMENTS_PER_POLL)
        };
        (count != 0).then_some(count)
    }))
}
