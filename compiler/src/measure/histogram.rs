//! How a tensor's values are spread, and the range that each method takes from that.

use crate::options::Method;

const BINS: usize = 4096;

/// Counts of the values between two ends that lie on either side of 0.
pub(super) struct Histogram {
    ends: [f32; 2],
    counts: Vec<u64>,
}

impl Histogram {
    pub fn new(ends: [f32; 2]) -> Self {
        Self { ends, counts: vec![0; BINS] }
    }

    /// Zeros are left out: every range holds them exactly.
    pub fn add(&mut self, values: &[f32]) {
        let [low, high] = self.ends;
        let bins_per_unit = BINS as f32 / (high - low);
        for &value in values.iter().filter(|&&value| value != 0.0) {
            self.counts[(((value - low) * bins_per_unit) as usize).min(BINS - 1)] += 1;
        }
    }

    pub fn range(&self, method: Method) -> [f32; 2] {
        let [low, high] = match method {
            Method::MinMax => return self.ends,
            Method::Percentile(percent) => self.without_tails((100.0 - percent) / 200.0),
            Method::LeastError => self.least_error(),
        };
        [(low as f32).clamp(self.ends[0], 0.0), (high as f32).clamp(0.0, self.ends[1])]
    }

    /// The value at a position among the bins.
    fn value(&self, bin: f64) -> f64 {
        let [low, high] = self.ends.map(f64::from);
        low + (high - low) * bin / BINS as f64
    }

    fn without_tails(&self, share: f64) -> [f64; 2] {
        let spare = share * self.counts.iter().sum::<u64>() as f64;
        let within_tail = |total: &mut u64, count: &u64| {
            *total += count;
            (*total as f64 <= spare).then_some(())
        };
        let below = self.counts.iter().scan(0, within_tail).count();
        let above = self.counts.iter().rev().scan(0, within_tail).count();
        [self.value(below as f64), self.value((BINS - above) as f64)]
    }

    /// Tries each end in turn at every fraction of its extreme, until neither moves.
    fn least_error(&self) -> [f64; 2] {
        const FRACTIONS: u32 = 128;
        const ROUNDS: usize = 4;
        let mut best = self.ends.map(f64::from);
        for end in [1, 0].into_iter().cycle().take(ROUNDS) {
            let tried = (1..=FRACTIONS).rev().map(|fraction| {
                let mut range = best;
                range[end] = f64::from(self.ends[end]) * f64::from(fraction) / f64::from(FRACTIONS);
                (self.squared_error(range), range)
            });
            best = tried.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |(_, range)| range);
        }
        best
    }

    fn squared_error(&self, [low, high]: [f64; 2]) -> f64 {
        let rounding = ((high - low) / 255.0).powi(2) / 12.0;
        let error = |(bin, &count): (usize, &u64)| {
            let value = self.value(bin as f64 + 0.5);
            count as f64 * (rounding + (value - value.clamp(low, high)).powi(2))
        };
        self.counts.iter().enumerate().filter(|(_, count)| **count > 0).map(error).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A million values spread evenly from 0 to 1, and one at 4.
    fn with_outlier() -> Histogram {
        let mut histogram = Histogram::new([0.0, 4.0]);
        histogram.add(&(1..=1_000_000).map(|at| at as f32 / 1e6).chain([4.0]).collect::<Vec<_>>());
        histogram
    }

    #[test]
    fn a_percentile_drops_its_share_at_each_end() {
        assert_eq!(with_outlier().range(Method::MinMax), [0.0, 4.0]);
        assert_eq!(with_outlier().range(Method::Percentile(100.0)), [0.0, 4.0]);
        let [low, high] = with_outlier().range(Method::Percentile(80.0));
        assert!(low == 0.0 && (high - 0.9).abs() < 2e-3, "{low} to {high}");
    }

    #[test]
    fn the_least_error_is_where_calculus_puts_it() {
        // The error is 1e6 (h / 255)^2 / 12 + (4 - h)^2.
        let expected = 4.0 / (1.0 + 1e6 / (255.0 * 255.0 * 12.0));
        let [_, high] = with_outlier().range(Method::LeastError);
        assert!((high - expected).abs() < 4.0 / 128.0, "{high}, not {expected}");
    }
}
