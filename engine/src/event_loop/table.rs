//! A slab whose keys are not reused, so that a stale one finds nothing.

use slab::Slab;

/// A serial number above a slab index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(pub u64);

impl Key {
    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

pub(super) struct Table<T> {
    slab: Slab<(Key, T)>,
    /// For each index, how often it has been used.
    uses: Vec<u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slab: Slab::new(), uses: Vec::new() }
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, value: T) -> Key {
        let index = self.slab.vacant_key();
        if index == self.uses.len() {
            self.uses.push(0);
        }
        self.uses[index] = self.uses[index].wrapping_add(1);
        let key = Key(u64::from(self.uses[index]) << 32 | index as u64);
        self.slab.insert((key, value));
        key
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        self.slab.get(key.index()).filter(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.slab.get_mut(key.index()).filter(|entry| entry.0 == key).map(|entry| &mut entry.1)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        Some(self.slab.remove(key.index()).1)
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.slab.iter().map(|(_, entry)| entry.0)
    }
}
