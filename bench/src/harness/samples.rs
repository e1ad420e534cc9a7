use std::cell::RefCell;

use anyhow::ensure;

use super::process::Contender;

/// Every measurement, in the order taken.
#[derive(Default)]
pub(super) struct Samples(RefCell<Vec<Series>>);

#[derive(Clone)]
pub(super) struct Series {
    pub(super) scenario: String,
    pub(super) contender: Contender,
    pub(super) metric: &'static str,
    /// Sorted, and never empty.
    pub(super) values: Vec<f64>,
}

impl Samples {
    /// Fails if the contender's `digest` differs from any other in the scenario.
    pub(super) fn add(
        &self,
        scenario: &str,
        contender: &Contender,
        figures: Vec<(&'static str, f64)>,
    ) -> anyhow::Result<()> {
        let mut all = self.0.borrow_mut();
        for (metric, value) in figures {
            let mut alike =
                all.iter_mut().filter(|series| series.scenario == scenario && series.metric == metric).peekable();
            if let Some(first) = alike.peek().filter(|_| metric == "digest") {
                ensure!(first.values[0] == value, "it does not end with the same objects as {}", first.contender);
            }
            match alike.find(|series| series.contender == *contender) {
                Some(series) => series.values.insert(series.values.partition_point(|&other| other < value), value),
                None => {
                    all.push(Series { scenario: scenario.into(), contender: *contender, metric, values: vec![value] })
                }
            }
        }
        Ok(())
    }

    pub(super) fn all(&self) -> Vec<Series> {
        self.0.borrow().iter().filter(|series| series.metric != "digest").cloned().collect()
    }

    pub(super) fn of(&self, scenario: &str, metric: &str) -> Vec<Series> {
        self.all().into_iter().filter(|series| series.scenario == scenario && series.metric == metric).collect()
    }
}

impl Series {
    pub(super) fn median(&self) -> f64 {
        f64::midpoint(self.values[(self.values.len() - 1) / 2], self.values[self.values.len() / 2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::live::LEAN;

    #[test]
    fn a_contender_with_other_objects_is_refused() {
        let samples = Samples::default();
        for cpu in [3.0, 1.0, 9.0, 2.0] {
            samples.add("sync", &LEAN[0], vec![("cpu", cpu), ("digest", 7.0)]).unwrap();
        }
        assert_eq!(samples.of("sync", "cpu")[0].median(), 2.5);
        assert!(samples.add("sync", &LEAN[1], vec![("digest", 8.0)]).is_err());
    }
}
