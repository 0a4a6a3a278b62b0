//! Who may use a segment: its owner, and a group if the owner says so.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use rustix::process::{getegid, geteuid, getgroups};

use crate::{Error, ErrorKind};

/// Makes `file` private, or shares it with `group`, a name or a number. The umask has no say.
pub(super) fn grant(file: &File, group: Option<&str>) -> Result<(), Error> {
    if let Some(group) = group {
        fchown(file, None, Some(group_id(group)?)).map_err(|e| {
            Error::os(format_args!("sharing it with group {group:?}, which you must be in,"), e)
        })?;
    }
    let mode = if group.is_some() { 0o660 } else { 0o600 };
    file.set_permissions(Permissions::from_mode(mode)).map_err(|e| Error::os("setting its mode", e))
}

/// Refuses a file that a stranger could have planted. The kernel alone would let root in, and
/// anybody into a file of mode 0666.
pub(crate) fn check_owner(file: &File) -> Result<(), Error> {
    let meta = file.metadata().map_err(|e| Error::os("reading its owner", e))?;
    if !meta.is_file() {
        return Err(Error::new(ErrorKind::NotAQueue, "it is not a regular file"));
    }
    let groups = getgroups().map_err(|e| Error::os("listing this user's groups", e))?;
    let is_member = groups.into_iter().chain([getegid()]).any(|gid| gid.as_raw() == meta.gid());
    if meta.uid() == geteuid().as_raw() || (is_member && meta.mode() & 0o066 == 0o060) {
        return Ok(());
    }
    Err(foreign(meta.uid()))
}

pub(super) fn foreign(owner: u32) -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        format_args!(
            "permission denied: it belongs to user {owner} and is not shared with a group of \
             yours; run as that user, or have it created for a group that you are both in"
        ),
    )
}

#[allow(unsafe_code)]
fn group_id(group: &str) -> Result<u32, Error> {
    /// Room for the names of some 100,000 members.
    const RECORD_BYTES: usize = 1 << 21;

    let unknown =
        || Error::new(ErrorKind::InvalidInput, format_args!("there is no group {group:?}"));
    // To `chown`, the largest number means "no change".
    if let Ok(id) = group.parse()
        && id != u32::MAX
    {
        return Ok(id);
    }
    let name = CString::new(group).map_err(|_| unknown())?;
    let mut record = std::mem::MaybeUninit::<libc::group>::uninit();
    let mut text = vec![0; RECORD_BYTES];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a local that outlives the call, `text` has the stated length,
    // and afterwards `found` is null or points to `record`, which the call has then filled in.
    unsafe {
        libc::getgrnam_r(
            name.as_ptr(),
            record.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &mut found,
        );
        found.as_ref().map(|record| record.gr_gid).ok_or_else(unknown)
    }
}
