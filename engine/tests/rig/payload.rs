//! Payloads that show whether they arrived whole: every word holds their id and their length.

/// `len` is at least 8.
pub fn make(id: u32, len: usize) -> Vec<u8> {
    let word = u64::from(id) << 32 | len as u64;
    let mut payload = word.to_le_bytes().repeat(len.div_ceil(8));
    payload.truncate(len);
    payload
}

/// Panics if the payload is torn.
#[track_caller]
pub fn id_of(payload: &[u8]) -> u32 {
    let word = u64::from_le_bytes(*payload.first_chunk().expect("a payload is cut short"));
    let id = (word >> 32) as u32;
    assert!(payload == make(id, payload.len()), "message {id} of {} bytes is torn", payload.len());
    id
}
