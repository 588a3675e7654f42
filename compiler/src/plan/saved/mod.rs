//! A compiled model as a saved plan, and back. `hardwire-loader` defines the format.

mod notes;

use bytes::Bytes;
use hardwire_kernels::cpu::KERNELS;
use hardwire_loader::document::Document;
use serde_json::Value;

use crate::back::gpu;
use crate::error::refusal;
use crate::{Compiled, Error, Options, Result, Target};

/// The contents of a plan's file. For a GPU this compiles the kernels. `options` are only noted.
pub fn document(compiled: &Compiled, options: &Options) -> Result<Document> {
    let compiled = compiled.portable();
    if let Some(call) = compiled.code.custom_calls.first() {
        let message = format!("the custom operator `{}` cannot be saved", call.op.name);
        return Err(refusal(message, "it runs only in the program that declares it"));
    }
    Ok(Document::new(
        compiled.program.clone(),
        bundles(compiled)?,
        notes::write(&compiled.plans, options),
    ))
}

/// The model as the loader takes it, with nothing copied.
pub(crate) fn loadable(compiled: &Compiled) -> Result<hardwire_loader::Plan> {
    let document = Document::new(compiled.program.clone(), bundles(compiled)?, Value::Null);
    hardwire_loader::Plan::new(document, &KERNELS).map_err(plain)
}

/// The model's GPU kernels and the support kernels, compiled. A processor has neither.
pub fn bundles(compiled: &Compiled) -> Result<[Bytes; 2]> {
    match (&compiled.bundles, compiled.target.gpu()) {
        (Some(bundles), _) => Ok(bundles.clone()),
        (None, Some(gpu)) => gpu::bundles(gpu, &compiled.code.sources),
        (None, None) => Ok(Default::default()),
    }
}

/// A verified plan as if it had just been compiled, and the options that it was compiled with.
pub fn restore(saved: &hardwire_loader::Plan) -> Result<(Compiled, Options)> {
    let (document, target) = (saved.document(), saved.target().parse::<Target>()?);
    let (program, notes) = (document.program.clone(), document.notes());
    let options = Options {
        target: target.clone(),
        threads: program.get().contents().threads,
        precision: notes["precision"].as_str().and_then(|it| it.parse().ok()).unwrap_or_default(),
        ..Options::default()
    };
    let (plans, weights) = (notes::read(program.get(), &notes)?, program.weights());
    let (warnings, code, bundles) = (Vec::new(), Default::default(), Some(document.code.clone()));
    let (index, twin) = Default::default();
    Ok((
        Compiled { target, weights, plans, warnings, program, code, index, bundles, twin },
        options,
    ))
}

/// Another crate's error as the compiler's.
pub fn plain(error: impl std::error::Error) -> Error {
    Error::new(error.to_string())
}
