//! The rules that decide whether a result is right.

use std::cell::OnceCell;

use hardwire_compiler::reference::{self, Allowance, F32_TOLERANCE, Reference};
use hardwire_compiler::{Compiled, Error, Instance, Options, Precision, Result, Tensor, compile};

use crate::model::Network;
use crate::terminal::{self, plural};
use crate::verify::compare::Difference;

/// Whether a check passed, and what it found.
pub type Line = (bool, String);

/// The error at which a fault could hide among roundings. It is also the tolerance of a model that
/// rounds in ways that cannot be worked out.
const LOOSE: f64 = 2e-2;

/// The relative L2 error at which a right result is unlikely to be of use.
const COSTLY: f64 = 0.25;

/// Judges the runs of one build of a model.
pub struct Judge<'a> {
    tolerance: Option<f64>,
    network: &'a Network,
    rounds: bool,
    /// The inputs of each run since the last reset.
    history: Vec<Vec<Tensor>>,
    /// The model at its precision, and in the types that it came with.
    lowered: Option<Follower>,
    exact: Option<Follower>,
    /// The model with its inner values as outputs.
    tapped: Option<(Follower, Instance<'a>)>,
    tapped_build: &'a OnceCell<Compiled>,
}

/// A reference that is asked only when a plain comparison does not settle the matter.
struct Follower {
    reference: Reference,
    /// How much of the history it has run, and what it allowed last.
    runs: usize,
    allowed: Vec<Allowance>,
}

impl Follower {
    fn new(reference: Reference) -> Self {
        Self { reference, runs: 0, allowed: Vec::new() }
    }

    /// What the last run may give. `slot` holds the follower, once there is one.
    fn ask<'s>(
        slot: &'s mut Option<Self>,
        make: impl FnOnce() -> Result<Reference>,
        history: &[Vec<Tensor>],
    ) -> Result<&'s [Allowance]> {
        let this = match slot {
            Some(this) => this,
            None => slot.insert(Self::new(make()?)),
        };
        for inputs in &history[this.runs..] {
            (this.allowed, this.runs) = (this.reference.run(inputs)?, this.runs + 1);
        }
        Ok(&this.allowed)
    }
}

impl<'a> Judge<'a> {
    /// `tapped_build` is an empty place for what an instance borrows.
    pub fn new(
        tolerance: Option<f64>,
        network: &'a Network,
        tapped_build: &'a OnceCell<Compiled>,
    ) -> Self {
        let rounds = reference::rounds(&network.graph, &network.options);
        let history = Vec::new();
        Self {
            tolerance,
            network,
            rounds,
            history,
            lowered: None,
            exact: None,
            tapped: None,
            tapped_build,
        }
    }

    /// For a sequence whose sizes change, which the reference cannot follow.
    pub fn use_fixed_tolerance(&mut self) {
        self.tolerance.get_or_insert(if self.rounds { LOOSE } else { F32_TOLERANCE });
    }

    /// For stored outputs that came from other inputs than the ports can hold.
    pub fn allow_rounded_inputs(&mut self) {
        if self.tolerance.is_none() {
            terminal::warn(&format!(
                "the ports round the stored inputs, so the tolerance is {LOOSE:e}"
            ));
            self.tolerance = Some(LOOSE);
        }
    }

    /// Forgets the runs so far.
    pub fn reset(&mut self) {
        self.history.clear();
        let tapped = self.tapped.as_mut().map(|(follower, _)| follower);
        for follower in [self.lowered.as_mut(), self.exact.as_mut(), tapped].into_iter().flatten() {
            follower.reference.reset();
            follower.runs = 0;
        }
    }

    /// A line for each output of the next run, and perhaps one for its layers.
    pub fn judge(
        &mut self,
        inputs: Vec<Tensor>,
        names: &[String],
        found: &[Tensor],
        stored: &[Tensor],
    ) -> Vec<Line> {
        self.history.push(inputs);
        let mut lines = Vec::new();
        for (at, ((name, found), stored)) in names.iter().zip(found).zip(stored).enumerate() {
            let difference = Difference::between(found, stored);
            let (passed, rule) = self.output(at, &difference, found, stored);
            let finding = match difference {
                Difference::Elements { count, .. } if passed => format!("{count} differ"),
                _ => difference.to_string(),
            };
            if passed
                && self.tolerance.is_none()
                && matches!(difference, Difference::Rounding { l2: COSTLY.., .. })
            {
                terminal::warn(&format!(
                    "rounding takes `{name}` far from its stored value; `hardwire accuracy` shows which layers to keep"
                ));
            }
            lines.push((passed, format!("`{name}` {}: {finding}{rule}", found.ty())));
        }
        let allowed = self.lowered.iter().filter(|it| it.runs > 0).flat_map(|it| &it.allowed);
        let tells_little = found.iter().all(|output| !output.dtype().is_float())
            || allowed.map(Allowance::looseness).any(|share| share > LOOSE);
        if self.rounds && tells_little && self.tolerance.is_none() && self.network.saved.is_none() {
            match self.layers() {
                Ok(line) => lines.extend(line),
                Err(error) => warn("the layers are not checked one by one", &error),
            }
        }
        lines
    }

    /// Whether an output passes, and by what rule.
    fn output(
        &mut self,
        at: usize,
        difference: &Difference,
        found: &Tensor,
        stored: &Tensor,
    ) -> (bool, String) {
        let within = |tolerance: f64| match difference {
            Difference::Rounding { .. } => {
                (difference.is_within(tolerance), format!(", tolerance {tolerance:e}"))
            }
            _ => (difference.is_within(tolerance), String::new()),
        };
        let plain = within(self.tolerance.unwrap_or(F32_TOLERANCE));
        let is_float = found.dtype().is_float();
        let may_be_rounding = match difference {
            // A near tie may end a loop sooner or later.
            Difference::Type { expected } => self.rounds && expected.dtype == found.dtype(),
            Difference::Elements { .. } => !is_float,
            _ => self.rounds,
        };
        if plain.0 || self.tolerance.is_some() || !may_be_rounding {
            return plain;
        }
        let fixed = within(if self.rounds { LOOSE } else { F32_TOLERANCE });
        match self.shares(at, found, stored) {
            Ok([ours, theirs]) if ours <= 1.0 && theirs <= 1.0 => {
                (true, format!("; within rounding, at {:.2} of what is allowed", ours.max(theirs)))
            }
            // A plan may have been built with settings that it does not record.
            Ok(_) if self.network.saved.is_some() && fixed.0 => fixed,
            Ok([ours, _]) if ours > 1.0 => (false, beyond_rounding("; the result is", ours)),
            Ok([_, theirs]) => (false, beyond_rounding("; the stored output is", theirs)),
            Err(error) => {
                warn("what rounding allows is not known", &error);
                fixed
            }
        }
    }

    /// The errors of the result and of the stored output, as shares of what rounding allows.
    fn shares(&mut self, at: usize, found: &Tensor, stored: &Tensor) -> Result<[f64; 2]> {
        let Network { graph, options, saved, .. } = self.network;
        if saved.is_some() && graph.outputs().iter().all(|it| graph.constant_of(it.value).is_some())
        {
            let help = "keep the model that it was built from in the folder, or add --tolerance";
            return Err(Error::new("a saved plan has no graph").with_help(help));
        }
        let lowered = || Reference::new(graph, options);
        let allowed = &Follower::ask(&mut self.lowered, lowered, &self.history)?[at];
        let [ours, theirs] = [found, stored].map(|it| allowed.share(it, F32_TOLERANCE));
        // A kept layer is spared a rounding that the model asks for.
        let is_lowered =
            options.precision != Precision::F32 || options.fast_math || !options.keep.is_empty();
        if !is_lowered || theirs <= 1.0 && allowed.looseness() <= LOOSE {
            return Ok([ours, theirs]);
        }
        // The stored output is that of the model as it came, which rounds far less.
        let recorded = Difference::between(found, stored).is_within(LOOSE).then_some(theirs);
        let exact = || Reference::new(graph, &Options::default());
        let allowed = &Follower::ask(&mut self.exact, exact, &self.history)?[at];
        Ok([ours, allowed.share(stored, F32_TOLERANCE).min(recorded.unwrap_or(f64::INFINITY))])
    }

    /// Builds the model again with its inner values as outputs, and judges each by the values that
    /// it was made from, so that no layer's error hides among those of the others.
    fn layers(&mut self) -> Result<Option<Line>> {
        let Network { graph, options, .. } = self.network;
        let (follower, instance) = match &mut self.tapped {
            Some(tapped) => tapped,
            None => {
                let reference = Reference::new(graph, options)?.tapped();
                let (graph, options) = reference.model();
                let compiled = compile(graph, options)?;
                let instance = Instance::new(self.tapped_build.get_or_init(|| compiled))?;
                self.tapped.insert((Follower::new(reference), instance))
            }
        };
        let ports = follower.reference.model().0.outputs().to_vec();
        if ports.len() == graph.outputs().len() {
            return Ok(None);
        }
        if follower.runs == 0 {
            instance.reset()?;
        }
        let mut found = Vec::new();
        for inputs in &self.history[follower.runs..] {
            found = instance.run(inputs)?;
            follower.allowed = follower.reference.follow(inputs, &found)?;
            follower.runs += 1;
        }
        let shares = follower.allowed.iter().zip(&found).map(|(it, x)| it.share(x, F32_TOLERANCE));
        let mut shares: Vec<_> = ports.iter().zip(shares).collect();
        shares.sort_by_key(|(port, _)| port.value);
        let worst = shares.iter().fold(0.0, |worst, &(_, share)| share.max(worst));
        Ok(Some(match shares.iter().find(|&&(_, share)| share > 1.0) {
            Some(&(port, share)) => {
                (false, beyond_rounding(&format!("layer by layer: `{}` is", port.name), share))
            }
            None => {
                let count = plural(shares.len(), "value");
                (
                    true,
                    format!(
                        "layer by layer: {count} within rounding, at {worst:.2} of what is allowed"
                    ),
                )
            }
        }))
    }
}

fn beyond_rounding(subject: &str, share: f64) -> String {
    match share {
        ..1e6 => format!("{subject} off by {share:.1} times what rounding allows"),
        _ => format!("{subject} off by far more than rounding allows"),
    }
}

fn warn(consequence: &str, error: &Error) {
    terminal::warn(&format!("{consequence}: {error}"));
}
