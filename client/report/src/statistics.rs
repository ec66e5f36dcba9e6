//! Rates with their uncertainty. The task is always the unit: attempts at one task are alike, and
//! counting them as independent would promise more certainty than there is.

use std::fmt;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

/// The normal distribution's quantile for a two-sided 95% interval.
const Z: f64 = 1.959_963_984_540_054;
/// `statrs` loses accuracy above this, where Student's quantile is within 0.002% of its limit.
const MAX_DEGREES_OF_FREEDOM: usize = 100_000;
const MAX_PERCENT_DIGITS: usize = 6;
/// Two rates that differ by less than this differ only by floating-point rounding.
pub const ROUNDING_TOLERANCE: f64 = 1e-9;

/// A rate from 0 to 1, and its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub rate: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// The mean of each task's value, which is worth at most `draws` independent draws.
    ///
    /// The interval is Wilson's, for the number of draws that would give the variance that the
    /// tasks show. If each value is 0 or 1, that is the number of tasks.
    pub fn over_tasks(values: &[f64], draws: f64) -> Self {
        let tasks = values.len().max(1) as f64;
        let rate = values.iter().sum::<f64>() / tasks;
        let variance = values.iter().map(|value| (value - rate).powi(2)).sum::<f64>() / tasks;
        let of_one_draw = rate * (1.0 - rate);
        // With no spread there is nothing to tell how alike attempts are, so assume the worst.
        let worth = if variance > f64::EPSILON { (of_one_draw / variance).min(draws) } else { 1.0 };
        let size = tasks * worth;

        let pull = Z * Z / size;
        let centre = (rate + pull / 2.0) / (1.0 + pull);
        let margin = Z * ((of_one_draw + pull / 4.0) / size).sqrt() / (1.0 + pull);
        let (low, high) = (centre - margin, centre + margin);
        Self { rate, low: low.clamp(0.0, rate), high: high.clamp(rate, 1.0) }
    }

    /// The mean of each task's score, with Student's interval, limited to the range from 0 to 1.
    ///
    /// Scores with no spread would give an interval of no width. They get Wilson's, which assumes
    /// the largest variance that their mean allows.
    pub fn from_scores(scores: &[f64]) -> Self {
        let Mean { mean, margin } =
            Mean::of(scores.iter().copied()).unwrap_or(Mean { mean: 0.0, margin: None });
        let (low, high) = match margin.filter(|margin| *margin > ROUNDING_TOLERANCE) {
            Some(margin) => (mean - margin, mean + margin),
            None => {
                let wilson = Self::over_tasks(&vec![mean.clamp(0.0, 1.0); scores.len()], 1.0);
                (wilson.low, wilson.high)
            }
        };
        // A verifier may give a reward outside the range.
        let is_in_range = scores.iter().all(|score| (0.0..=1.0).contains(score));
        if is_in_range {
            Self { rate: mean, low: low.max(0.0), high: high.min(1.0) }
        } else {
            Self { rate: mean, low: low.min(mean), high: high.max(mean) }
        }
    }

    pub(crate) fn in_brackets(self, scale: f64, digits: usize) -> String {
        let [rate, low, high] = [self.rate, self.low, self.high].map(|rate| rate * scale);
        format!("{rate:.digits$} [{low:.digits$}, {high:.digits$}]")
    }
}

/// Returns the decimal places, at least one, with which only none shows as 0% and only all as 100%.
pub fn choose_percent_digits(rate: f64) -> usize {
    let distance_from_bound = rate.min(1.0 - rate) * 100.0;
    let is_visible = |digits: &usize| {
        format!("{distance_from_bound:.digits$}").contains(|digit| matches!(digit, '1'..='9'))
    };
    (1..=MAX_PERCENT_DIGITS).find(is_visible).unwrap_or(1)
}

/// Returns `None` if there are no values.
pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut count = 0_usize;
    let sum: f64 = values.into_iter().inspect(|_| count += 1).sum();
    (count > 0).then(|| sum / count as f64)
}

/// Returns Student's quantile for a two-sided 95% interval, or `None` for no degree of freedom.
fn compute_t_quantile(degrees_of_freedom: usize) -> Option<f64> {
    let degrees_of_freedom = degrees_of_freedom.min(MAX_DEGREES_OF_FREEDOM) as f64;
    Some(StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?.inverse_cdf(0.975))
}

/// A mean, and half the width of Student's 95% interval if there are two values or more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    pub mean: f64,
    pub margin: Option<f64>,
}

impl Mean {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.into_iter().collect();
        let count = values.len() as f64;
        let mean = compute_mean(values.iter().copied())?;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let standard_error = (squares / (count - 1.0) / count).sqrt();
        let margin = compute_t_quantile(values.len() - 1).map(|quantile| quantile * standard_error);
        Some(Self { mean, margin })
    }
}

impl fmt::Display for Mean {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        write!(f, "{:.digits$}", self.mean)?;
        self.margin.map_or(Ok(()), |margin| write!(f, " ±{margin:.digits$}"))
    }
}

/// Pearson's. Two points always lie on a line, so it takes three.
pub fn correlation(points: &[(f64, f64)]) -> Option<f64> {
    let mean_x = compute_mean(points.iter().map(|point| point.0))?;
    let mean_y = compute_mean(points.iter().map(|point| point.1))?;
    let sum = |term: fn(f64, f64) -> f64| -> f64 {
        points.iter().map(|(x, y)| term(x - mean_x, y - mean_y)).sum()
    };
    let spreads = [sum(|x, _| x * x), sum(|_, y| y * y)];
    let is_defined = points.len() > 2 && spreads.iter().all(|spread| *spread > f64::EPSILON);
    is_defined.then(|| sum(|x, y| x * y) / (spreads[0] * spreads[1]).sqrt())
}

/// As Python's `round(value, 2)`, which multiplying by 100 first would not always match.
pub fn to_hundredths(value: f64) -> f64 {
    format!("{value:.2}").parse().unwrap_or(value)
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rate, low, high] = [self.rate, self.low, self.high].map(|rate| rate * 100.0);
        let digits = choose_percent_digits(self.rate);
        write!(f, "{rate:.digits$}% (95% CI {low:.digits$} to {high:.digits$})")
    }
}

/// The chance that `k` of a task's `attempts`, drawn without replacement, include a resolved one.
pub fn pass_at_k(attempts: u32, resolved: u32, k: u32) -> f64 {
    1.0 - all_of_k(attempts, attempts - resolved, k)
}

/// The chance that `k` of `attempts`, drawn without replacement, are all among `some` of them.
pub fn all_of_k(attempts: u32, some: u32, k: u32) -> f64 {
    let draws = 0..k.min(attempts);
    draws.map(|i| f64::from(some.saturating_sub(i)) / f64::from(attempts - i)).product()
}

/// McNemar's exact test: the chance of a split at least this uneven, if a task that changes is as
/// likely to fall as to rise.
pub fn mcnemar(fell: usize, rose: usize) -> f64 {
    let splits = Binomial::new(0.5, (fell + rose) as u64).expect("0.5 is a probability");
    let tail = splits.cdf(fell.min(rose) as u64);
    (2.0 * tail).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_attempt_for_each_task_gives_the_wilson_interval() {
        // Newcombe's four examples (Statistics in Medicine 17, 1998).
        for (resolved, tasks, expected) in [
            (81, 263, "0.2553 0.3662"),
            (15, 148, "0.0624 0.1605"),
            (0, 20, "0.0000 0.1611"),
            (1, 29, "0.0061 0.1718"),
        ] {
            let values: Vec<_> = (0..tasks).map(|task| f64::from(task < resolved)).collect();
            let Estimate { low, high, .. } = Estimate::over_tasks(&values, 1.0);
            assert_eq!(format!("{low:.4} {high:.4}"), expected);
        }
    }

    #[test]
    fn the_interval_holds_the_true_rate_19_times_in_20_however_alike_attempts_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for chances in [[0.0, 0.0, 1.0], [0.05, 0.3, 0.95], [0.4, 0.4, 0.4]] {
            let truth = chances.iter().sum::<f64>() / 3.0;
            let covered = (0..2000).filter(|_| {
                let task = |_| {
                    let chance = chances[random.usize(..3)];
                    (0..5).filter(|_| random.f64() < chance).count() as f64 / 5.0
                };
                let estimate = Estimate::over_tasks(&(0..60).map(task).collect::<Vec<_>>(), 5.0);
                (estimate.low..=estimate.high).contains(&truth)
            });
            let covered = covered.count();
            assert!((1860..1950).contains(&covered), "{chances:?}: {covered} of 2000");
        }
    }

    #[test]
    fn t_quantile_equals_scipy_from_one_degree_of_freedom_to_the_largest_run() {
        // From `scipy.stats.t.ppf(0.975, degrees_of_freedom)`.
        for (degrees_of_freedom, expected) in [
            (1, 12.706205),
            (2, 4.302653),
            (9, 2.262157),
            (499, 1.964729),
            (49_999, 1.960011),
            (9_999_999, 1.959964),
        ] {
            let actual = compute_t_quantile(degrees_of_freedom).unwrap();
            assert!((actual - expected).abs() < 3e-5, "{degrees_of_freedom}: {actual}");
        }
        assert_eq!(Mean::of([3.0]), Some(Mean { mean: 3.0, margin: None }));
        assert_eq!(Mean::of([]), None);
    }

    #[test]
    fn interval_of_a_small_normal_sample_covers_the_true_mean_19_times_in_20() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw_normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        for size in [2, 3, 5, 30] {
            let means = (0..4000).map(|_| Mean::of((0..size).map(|_| draw_normal())).unwrap());
            let covered = means.filter(|mean| mean.mean.abs() <= mean.margin.unwrap()).count();
            assert!((3750..3850).contains(&covered), "size {size}: {covered} of 4000");
        }
    }

    #[test]
    fn interval_of_fractional_scores_equals_scipy() {
        // From `scipy.stats.ttest_1samp([0.5, 0.6, 0.75], 0).confidence_interval()`.
        let estimate = Estimate::from_scores(&[0.5, 0.6, 0.75]);
        assert_eq!(estimate.in_brackets(1.0, 6), "0.616667 [0.304086, 0.929247]");
    }

    #[test]
    fn interval_of_any_scores_has_a_width_and_contains_their_mean() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let pool = [0.0, 0.1, 0.85, 1.0, -2.0, 7.5];
            let pool = &pool[..random.usize(1..=pool.len())];
            let scores: Vec<_> =
                (0..random.usize(..6)).map(|_| pool[random.usize(..pool.len())]).collect();
            let Estimate { rate, low, high } = Estimate::from_scores(&scores);
            assert!(low <= rate && rate <= high && low < high, "{scores:?}: {low} {high}");
            if scores.iter().all(|score| (0.0..=1.0).contains(score)) {
                assert!(low >= 0.0 && high <= 1.0, "{scores:?}: {low} {high}");
            }
        }
    }

    #[test]
    fn pass_at_k_is_the_share_of_subsets_with_a_resolved_attempt() {
        for (resolved, k) in (0..=7).flat_map(|resolved| (1..=7).map(move |k| (resolved, k))) {
            let subsets = || (0u32..1 << 7).filter(|subset| subset.count_ones() == k);
            let passing = subsets().filter(|subset| subset.trailing_zeros() < resolved).count();
            let share = passing as f64 / subsets().count() as f64;
            assert!((pass_at_k(7, resolved, k) - share).abs() < 1e-12, "{resolved} {k}");
        }
    }

    #[test]
    fn the_published_table_gives_its_correlation() {
        // SWE-Together's pass@1 and User Correction, for its seven models.
        let rates = [63.0, 58.0, 58.0, 55.0, 52.0, 48.0, 39.0];
        let points = rates.into_iter().zip([1.38, 1.59, 1.59, 1.53, 1.54, 1.76, 2.17]);
        let pearson = correlation(&points.collect::<Vec<_>>()).unwrap();
        // As Python's `statistics.correlation`. The paper's -0.92 is within the table's rounding.
        assert!((pearson + 0.931_885).abs() < 1e-6, "{pearson}");
        assert_eq!(correlation(&[(1.0, 0.0), (1.0, 1.0), (1.0, 2.0)]), None);
    }

    #[test]
    fn mcnemar_counts_the_splits_that_are_at_least_as_uneven() {
        for (fell, rose) in (0..8).flat_map(|fell| (0..8).map(move |rose| (fell, rose))) {
            let changed = fell + rose;
            let as_uneven = (0u32..1 << changed).map(|split| split.count_ones() as usize);
            let as_uneven = as_uneven.filter(|&ones| ones.min(changed - ones) <= fell.min(rose));
            let share = as_uneven.count() as f64 / f64::from(1 << changed);
            assert!((mcnemar(fell, rose) - share).abs() < 1e-12, "{fell} {rose}");
        }
        assert!((mcnemar(5000, 5200) - 0.0488).abs() < 1e-4);
    }
}
