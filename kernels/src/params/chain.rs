//! Layers that take turns on strips of an image.

use super::*;

words! {
    /// One layer of a [`Chain`].
    struct Stage {
        /// Exactly one of the two.
        product: List<Product>,
        sliding: List<Sliding>,
        /// How it reads the lines of the stage before.
        window: Window,
        /// The lines of its output, and the pixels in each.
        outputs: [usize; 2],
        /// `[parts, lines, elements]`: its latest output, unless this is the last stage.
        recent: View<3> = written,
    }

    /// Layers that take turns on a few lines of one image, so that what passes between them stays
    /// in cache. The tensors between them have no address.
    struct Chain {
        stages: List<Stage>,
        /// The lines of the last stage in each turn.
        strip: usize,
    }
}

impl Chain {
    pub const MAX_STAGES: usize = 8;

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let stages = call.table.list(self.stages);
        require!((1..=Self::MAX_STAGES).contains(&stages.len()), self.strip > 0);
        let (mut lines, mut read_later) = (self.strip, None);
        for (at, stage) in stages.iter().enumerate().rev() {
            let Stage { window, outputs, recent, .. } = stage;
            let call = Call { held: [at > 0, read_later.is_some()], ..*call };
            require!(sized(outputs), is_window(window, outputs[0]));
            let (input, channels) = check_layer(stage, &call)?;
            lines = lines.min(outputs[0]);
            if let Some(image) = read_later {
                require!(image == [outputs[0], outputs[1], channels]);
                require!(
                    floats(recent),
                    dense_from(recent, 1),
                    holds(recent, [call.parts, lines, 1])
                );
                require!(recent.shape[2] == product([outputs[1], channels]));
            } else {
                require!(recent.is_none());
            }
            (lines, read_later) = ((lines - 1) * window.stride + window.extent(), Some(input));
        }
        Ok(())
    }
}

/// Gives the lines, the pixels and the channels that the layer reads, and the channels that it writes.
fn check_layer(stage: &Stage, call: &Call<'_>) -> Result<([usize; 3], usize), &'static str> {
    let (table, [lines, pixels]) = (call.table, stage.outputs);
    let image = |x: &View<5>, window: &[Window; 3], outputs: &[usize]| {
        require!(x.shape[..2] == [1, 1], outputs == [1, lines, pixels]);
        require!(!call.held[0] || dense_from(x, 2) && window[1] == stage.window);
        Ok([x.shape[2], x.shape[3], x.shape[4]])
    };
    match (table.list(stage.product), table.list(stage.sliding)) {
        ([], [layer]) => {
            layer.check(call)?;
            Ok((image(&layer.x, &layer.window, &layer.output.shape[1..4])?, layer.output.shape[4]))
        }
        ([layer], []) => {
            layer.check(call)?;
            let (a, [rows, channels]) = (&layer.a, layer.finish.output.shape);
            require!(rows == lines * pixels);
            let input = match (table.list(layer.band), table.list(layer.patches)) {
                ([band], _) => image(&band.x, &band.window, &band.outputs)?,
                (_, [patches]) => image(&patches.x, &patches.window, &patches.outputs)?,
                _ => {
                    let [batches, groups, _, depth] = a.shape;
                    let is_dense = steps_by(a, 1, depth) && steps_by(a, 2, groups * depth);
                    require!(
                        batches == 1,
                        !call.held[0] || is_dense && stage.window == Window::POINT
                    );
                    [lines, pixels, groups * depth]
                }
            };
            Ok((input, channels))
        }
        _ => Err("a stage has one layer"),
    }
}
