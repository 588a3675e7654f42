//! The options of a custom operator, which are a map in a FlexBuffer.

use std::collections::BTreeMap;

use super::flat::damaged;
use crate::Result;

/// The numbers and flags in the map, by name.
pub fn numbers(bytes: &[u8]) -> Result<BTreeMap<String, f64>> {
    read(bytes).ok_or_else(|| damaged("the options of a custom operator are no map"))
}

fn read(bytes: &[u8]) -> Option<BTreeMap<String, f64>> {
    const MAP: u8 = 9;
    const MOST: usize = 256;
    let unsigned = |at: usize, width: usize| {
        let field = bytes.get(at..at.checked_add(width)?).filter(|_| (1..=8).contains(&width))?;
        Some(field.iter().rev().fold(0u64, |number, &byte| number << 8 | u64::from(byte)))
    };
    // An offset leads backward.
    let follow = |at: usize, width| at.checked_sub(unsigned(at, width)? as usize);
    let &[.., kind, root_width] = bytes else { return None };
    let (root, width) = (bytes.len().checked_sub(2 + usize::from(root_width))?, 1 << (kind & 3));
    let values = follow(root, root_width.into()).filter(|_| kind >> 2 == MAP)?;
    // Before the values stand the place of the keys, their width, and the count.
    let head = values.checked_sub(3 * width)?;
    let (keys, key_width) = (follow(head, width)?, unsigned(head + width, width)?.min(9) as usize);
    let count = Some(unsigned(head + 2 * width, width)? as usize).filter(|&count| count <= MOST)?;
    let mut map = BTreeMap::new();
    for at in 0..count {
        let key = bytes[follow(keys + at * key_width, key_width)?..]
            .iter()
            .take(MOST)
            .take_while(|it| **it != 0);
        let (bits, spare) = (unsigned(values + at * width, width)?, 64 - 8 * width);
        let number = match (bytes.get(values + count * width + at)? >> 2, width) {
            (1, _) => ((bits << spare) as i64 >> spare) as f64,
            (2 | 26, _) => bits as f64,
            (3, 4) => f32::from_bits(bits as u32).into(),
            (3, 8) => f64::from_bits(bits),
            _ => continue,
        };
        map.insert(key.map(|&byte| char::from(byte)).collect(), number);
    }
    Some(map)
}
