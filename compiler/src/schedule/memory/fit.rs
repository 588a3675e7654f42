//! Two greedy ways to give buffers their offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use super::Request;

/// Puts each buffer in turn at the lowest free offset. With a `ceiling`, one that cannot start the
/// arena ends at the ceiling if it can, so that a chain of layers alternates between the two ends.
///
/// It gives up where thousands of scattered buffers would make the search quadratic.
pub(super) fn lowest(requests: &[Request], ceiling: Option<usize>) -> Option<Vec<usize>> {
    const PROBES_FOR_EACH: usize = 128;
    const SPARE_PROBES: usize = 1 << 21;
    let mut probes = SPARE_PROBES + PROBES_FOR_EACH * requests.len();
    let mut taken = Timeline::new(requests.iter().map(|it| it.live.end).max().unwrap_or(0));
    let mut offsets = Vec::with_capacity(requests.len());
    for Request { bytes, live, .. } in requests {
        let obstacles = taken.during(live);
        let (mut offset, mut at, mut passed) = (0, 0, 0);
        while passed < obstacles.len() {
            probes = probes.checked_sub(1)?;
            match obstacles[at].last_before(offset + bytes).filter(|it| it.end > offset) {
                Some(obstacle) => (offset, passed) = (obstacle.end, 0),
                None => (at, passed) = ((at + 1) % obstacles.len(), passed + 1),
            }
        }
        if let Some(top) = ceiling.filter(|_| offset > 0).map(|ceiling| ceiling - bytes)
            && obstacles.iter().all(|stretches| stretches.end() <= top)
        {
            offset = top;
        }
        taken.add(live, offset..offset + bytes);
        offsets.push(offset);
    }
    Some(offsets)
}

/// Follows the run as an allocator would, and gives each buffer the smallest gap that holds it.
pub(super) fn tightest(requests: &[Request]) -> Vec<usize> {
    let events = |(at, request): (usize, &Request)| {
        let largest_first = usize::MAX - request.bytes;
        [(request.live.end, false, 0, at), (request.live.start, true, largest_first, at)]
    };
    let mut events: Vec<_> = requests.iter().enumerate().flat_map(events).collect();
    events.sort_unstable();
    // The gaps by start, and by length. The last has no end.
    let (mut gaps, mut lengths) =
        (BTreeMap::from([(0, usize::MAX)]), BTreeSet::from([(usize::MAX, 0)]));
    let mut offsets = vec![0; requests.len()];
    for (_, is_born, _, at) in events {
        let bytes = requests[at].bytes;
        let (old, new) = if is_born {
            let &(length, start) = lengths.range((bytes, 0)..).next().expect("one gap is endless");
            offsets[at] = start;
            ([Some(start..start + length), None], start + bytes..start + length)
        } else {
            let (start, end) = (offsets[at], offsets[at] + bytes);
            let below = gaps.range(..start).next_back().filter(|gap| *gap.1 == start);
            let (below, above) = (below.map(|gap| *gap.0), gaps.get(&end).copied());
            let neighbours = [below.map(|from| from..start), above.map(|to| end..to)];
            (neighbours, below.unwrap_or(start)..above.unwrap_or(end))
        };
        for gap in old.into_iter().flatten() {
            gaps.remove(&gap.start);
            lengths.remove(&(gap.len(), gap.start));
        }
        if !new.is_empty() {
            gaps.insert(new.start, new.end);
            lengths.insert((new.len(), new.start));
        }
    }
    offsets
}

/// The bytes that are taken at each task, as a segment tree: node `n` spans the tasks of nodes `2n`
/// and `2n + 1`, and the leaves come last.
struct Timeline {
    /// The buffers that live through a node's tasks, but not through its parent's.
    throughout: Vec<Stretches>,
    /// Those of a node and of all the nodes below it.
    within: Vec<Stretches>,
    leaves: usize,
}

impl Timeline {
    fn new(tasks: usize) -> Self {
        let leaves = tasks.next_power_of_two();
        let nodes = vec![Stretches::default(); 2 * leaves];
        Self { throughout: nodes.clone(), within: nodes, leaves }
    }

    /// The fewest nodes that span these tasks.
    fn spanning(&self, tasks: &Range<usize>) -> Vec<usize> {
        let (mut low, mut high) = (self.leaves + tasks.start, self.leaves + tasks.end);
        let mut nodes = Vec::new();
        while low < high {
            nodes.extend((low % 2 == 1).then_some(low));
            nodes.extend((high % 2 == 1).then_some(high - 1));
            (low, high) = (low.div_ceil(2), high / 2);
        }
        nodes
    }

    fn add(&mut self, live: &Range<usize>, bytes: Range<usize>) {
        for mut node in self.spanning(live) {
            self.throughout[node].add(bytes.clone());
            while node > 0 && self.within[node].add(bytes.clone()) {
                node /= 2;
            }
        }
    }

    /// Sets that together hold what is taken at any of these tasks.
    fn during(&self, live: &Range<usize>) -> Vec<&Stretches> {
        let upwards = |task| successors(Some(self.leaves + task), |&n| (n > 1).then_some(n / 2));
        let mut sets: Vec<_> = self.spanning(live).iter().map(|&n| &self.within[n]).collect();
        for (first, last) in upwards(live.start).zip(upwards(live.end - 1)) {
            sets.push(&self.throughout[first]);
            sets.extend((first != last).then(|| &self.throughout[last]));
        }
        sets.retain(|stretches| !stretches.0.is_empty());
        sets
    }
}

/// A set of bytes, as the start and the end of each stretch. Stretches that touch are one.
#[derive(Clone, Default)]
struct Stretches(BTreeMap<usize, usize>);

impl Stretches {
    fn last_before(&self, offset: usize) -> Option<Range<usize>> {
        self.0.range(..offset).next_back().map(|(&start, &end)| start..end)
    }

    fn end(&self) -> usize {
        self.0.last_key_value().map_or(0, |(_, &end)| end)
    }

    /// Says whether any of the bytes were new.
    fn add(&mut self, mut bytes: Range<usize>) -> bool {
        while let Some(old) = self.last_before(bytes.end + 1).filter(|old| old.end >= bytes.start) {
            if old.start <= bytes.start && bytes.end <= old.end {
                return false;
            }
            self.0.remove(&old.start);
            bytes = bytes.start.min(old.start)..bytes.end.max(old.end);
        }
        self.0.insert(bytes.start, bytes.end);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::memory::{extent, live_bytes};

    fn scattered(mut state: u64, count: usize) -> Vec<Request> {
        let mut draw = |end: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % end
        };
        let request = |buffer| {
            let start = draw(count);
            Request { buffer, bytes: 1 + draw(9), live: start..start + 1 + draw(count) }
        };
        (0..count).map(request).collect()
    }

    /// Whether `request` at `offset` would share a byte with any of those that are placed.
    fn collides(request: &Request, offset: usize, placed: &[Request], offsets: &[usize]) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        placed.iter().zip(offsets).any(|(other, &start)| {
            meet(&other.live, &request.live)
                && meet(&(start..start + other.bytes), &(offset..offset + request.bytes))
        })
    }

    #[test]
    fn buffers_that_live_together_lie_apart_and_as_low_as_they_can() {
        for seed in 0..60 {
            let requests = scattered(seed, 1 + seed as usize);
            let (low, tight) = (lowest(&requests, None).unwrap(), tightest(&requests));
            for (at, request) in requests.iter().enumerate() {
                let is_free = |&offset: &usize| !collides(request, offset, &requests[..at], &low);
                assert_eq!((0..).find(is_free), Some(low[at]), "seed {seed}");
                assert!(!collides(request, tight[at], &requests[..at], &tight), "seed {seed}");
            }
        }
    }

    #[test]
    fn thousands_of_nested_lives_take_few_probes() {
        const COUNT: usize = 8000;
        let nested = |buffer| Request { buffer, bytes: 2, live: buffer..2 * COUNT - buffer };
        let offsets = lowest(&Vec::from_iter((0..COUNT).map(nested)), None).unwrap();
        assert!(offsets.into_iter().eq((0..COUNT).map(|at| 2 * at)));
    }

    #[test]
    fn following_the_run_wastes_little_on_scattered_lives() {
        let requests = scattered(1, 5000);
        let in_use = live_bytes(requests.iter().map(Request::life), 10_000);
        let peak = in_use.into_iter().max().unwrap();
        let size = extent(&requests, &tightest(&requests));
        assert!(size < peak * 21 / 20, "{size} for {peak}");
    }
}
