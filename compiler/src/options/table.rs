//! Kernel settings by device and kernel id.

use std::collections::BTreeMap;

use crate::{Config, Options, Target};

/// The settings that were measured or chosen for each kernel on each device.
///
/// A device is a target's name, with the threads if there are several: `sm_90`, `avx2-8-threads`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub(crate) devices: BTreeMap<String, BTreeMap<String, Entry>>,
}

#[derive(Clone, Debug, Eq)]
pub(crate) struct Entry {
    pub config: Config,
    /// If a search was interrupted, how many candidates this is the best of.
    pub tried: Option<usize>,
    /// The file and line that it was read from.
    pub origin: Option<String>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (&self.config, self.tried) == (&other.config, other.tried)
    }
}

impl Table {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// The device whose entries apply under these options.
    pub fn device(options: &Options) -> String {
        let Target::Cpu(isa) = options.target else { return options.target.to_string() };
        match (isa.tuned_as.unwrap_or(isa.name), options.threads) {
            (name, threads @ 2..) => format!("{name}-{threads}-threads"),
            (name, _) => name.to_owned(),
        }
    }

    /// The devices that have entries, in order.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.devices.iter().filter(|(_, entries)| !entries.is_empty()).map(|(device, _)| &**device)
    }

    /// The kernel ids of a device with their settings, in order.
    pub fn entries(&self, device: &str) -> impl Iterator<Item = (&str, &Config)> {
        self.devices.get(device).into_iter().flatten().map(|(id, entry)| (&**id, &entry.config))
    }

    /// The settings of one kernel.
    pub fn get(&self, device: &str, id: &str) -> Option<&Config> {
        self.entry(device, id).map(|entry| &entry.config)
    }

    /// Adds or replaces an entry. Settings that it leaves out are the cost model's to choose.
    pub fn insert(&mut self, device: &str, id: &str, config: Config) {
        self.insert_entry(device, id, Entry { config, tried: None, origin: None });
    }

    /// Adds every entry of `other`, which wins where both have one.
    pub fn merge(&mut self, other: &Self) {
        for (device, entries) in &other.devices {
            self.devices.entry(device.clone()).or_default().extend(entries.clone());
        }
    }

    /// Only the entries of one device.
    #[must_use]
    pub fn only(&self, device: &str) -> Self {
        let kept = self.devices.get_key_value(device);
        Self {
            devices: kept
                .map(|(device, entries)| (device.clone(), entries.clone()))
                .into_iter()
                .collect(),
        }
    }

    pub(crate) fn entry(&self, device: &str, id: &str) -> Option<&Entry> {
        self.devices.get(device)?.get(id)
    }

    pub(crate) fn insert_entry(&mut self, device: &str, id: &str, entry: Entry) {
        self.devices.entry(device.to_owned()).or_default().insert(id.to_owned(), entry);
    }

    /// Says so, if this table was made only for other devices.
    pub(crate) fn mismatch(&self, options: &Options) -> Option<String> {
        let (wanted, devices) = (Self::device(options), self.devices().collect::<Vec<_>>());
        (!devices.is_empty() && !devices.contains(&&*wanted)).then(|| {
            let devices = devices.join(", ");
            format!("the tuning table is for {devices}, not {wanted}, so none of it was applied")
        })
    }
}
