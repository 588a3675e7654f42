//! Brings the manifest of an earlier version up to date, one version at a time.
//!
//! Added and reordered fields need nothing here. To rename or remove a kernel or a field, or to
//! change what one means, raise the version and add its migration.

mod v1;

use serde_json::Value;

use crate::error::Result;
use crate::file::VERSION;

type Migration = fn(&Value) -> Result<Value>;

/// The one from each version to the next.
const MIGRATIONS: [Migration; VERSION as usize - 1] = [v1::migrate];

pub(crate) fn to_latest(version: u32, manifest: Value) -> Result<Value> {
    let due = &MIGRATIONS[version as usize - 1..];
    due.iter().try_fold(manifest, |manifest, migrate| migrate(&manifest))
}
