//! Runs the network on tokens, and picks the next. Nothing here allocates once it is made.

use hardwire::{Error, Tensor};

use crate::network::llama::{self, decode, prompt};

/// What the publishers of SmolLM2 recommend.
const TEMPERATURE: f32 = 0.2;
const TOP_P: f32 = 0.9;

pub struct Generator {
    net: Box<llama::Model>,
    /// The tokens that the caches hold.
    held: Vec<u32>,
    sampler: Sampler,
}

impl Generator {
    /// Without a seed, it always picks the likeliest token.
    pub fn new(seed: Option<u64>) -> Result<Self, Error> {
        let shares = Vec::with_capacity(size_of::<decode::Output>() / size_of::<f32>());
        let sampler = Sampler { random: seed.map(fastrand::Rng::with_seed), shares };
        Ok(Self {
            net: llama::Model::try_boxed()?,
            held: Vec::with_capacity(llama::CONTEXT),
            sampler,
        })
    }

    /// The token that follows these, and how many of them had to be read.
    pub fn after_all(&mut self, tokens: &[u32]) -> Result<(u32, usize), Error> {
        let known = self.held.iter().zip(tokens).take_while(|(held, token)| held == token).count();
        self.held.truncate(known.min(tokens.len().saturating_sub(1)));
        let (unread, mut next) = (&tokens[self.held.len()..], 0);
        for chunk in unread.chunks(64) {
            let start = self.held.len();
            let logits = match chunk.len() {
                ..=16 => self.net.prompt(&padded::<16>(chunk, start))?.as_slice(),
                _ => self.net.prompt(&padded::<64>(chunk, start))?.as_slice(),
            };
            next = self.sampler.pick(logits);
            self.held.extend(chunk);
        }
        Ok((next, unread.len()))
    }

    /// Reads one more token, and gives the one that follows it.
    pub fn after(&mut self, token: u32) -> Result<u32, Error> {
        let start = Tensor::splat(self.held.len() as i64);
        let logits =
            self.net.decode(&decode::Input { token: Tensor::splat(token.into()), start })?;
        self.held.push(token);
        Ok(self.sampler.pick(logits.as_slice()))
    }
}

fn padded<const TOKENS: usize>(tokens: &[u32], start: usize) -> prompt::Input<TOKENS> {
    prompt::Input {
        tokens: Tensor::from_fn(|at| tokens.get(at).map_or(0, |&token| token.into())),
        start: Tensor::splat(start as i64),
        count: Tensor::splat(tokens.len() as i64),
    }
}

struct Sampler {
    random: Option<fastrand::Rng>,
    shares: Vec<(f32, u32)>,
}

impl Sampler {
    /// Draws from the likeliest tokens that together have a probability of [`TOP_P`].
    fn pick(&mut self, logits: &[f32]) -> u32 {
        /// Tokens that score this much less than the best are too unlikely to be among them.
        const HOPELESS: f32 = 20.0 * TEMPERATURE;
        let tokens = logits.iter().copied().zip(0..);
        let (top, best) = tokens.clone().fold((f32::MIN, 0), |a, b| if b.0 > a.0 { b } else { a });
        let Some(random) = &mut self.random else { return best };
        let hopeful = tokens.filter(|(logit, _)| top - logit < HOPELESS);
        self.shares.clear();
        self.shares.extend(hopeful.map(|(logit, id)| (((logit - top) / TEMPERATURE).exp(), id)));
        self.shares.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let mut total = 0.0;
        for (share, _) in &mut self.shares {
            total += *share;
            *share = total;
        }
        let reaching = |sum: f32| self.shares.iter().find(|(so_far, _)| *so_far >= sum);
        let kept = reaching(TOP_P * total).map_or(total, |last| last.0);
        reaching(random.f32() * kept).map_or(best, |drawn| drawn.1)
    }
}
