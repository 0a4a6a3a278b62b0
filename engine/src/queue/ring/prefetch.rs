//! Asking for a cache line before it is needed. The address need not be mapped.
#![allow(unsafe_code)]

macro_rules! prefetch {
    ($name:ident, $x86_64:literal, $aarch64:literal) => {
        /// Asks for the line `AHEAD` bytes past `address`.
        #[inline(always)]
        pub(super) fn $name<const AHEAD: usize>(address: *const impl Sized) {
            // SAFETY: a prefetch never faults, and changes no register, flag or byte.
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            unsafe {
                std::arch::asm!(
                    cfg_select! { target_arch = "x86_64" => $x86_64, _ => $aarch64 },
                    in(reg) address.addr(),
                    const AHEAD,
                    options(nostack, nomem, preserves_flags),
                );
            }
        }
    };
}

prefetch!(to_read, "prefetcht0 [{} + {}]", "prfm pldl1keep, [{}, #{}]");
prefetch!(to_write, "prefetchw [{} + {}]", "prfm pstl1keep, [{}, #{}]");

/// How far ahead a stream asks for the lines of a table.
pub(super) const TABLE_AHEAD: usize = 256;
/// The same for payloads.
pub(super) const PAYLOAD_AHEAD: usize = 1024;
