//! Runs plans for another process, so that its tests can reach an emulated processor.
//!
//! Each message is its length, as four little-endian bytes, and then its bytes. A request is a plan
//! and then each of its inputs. The reply is each of its outputs.

use std::error::Error;
use std::io::{self, BufRead, Write};

use hardwire_loader::{Input, Instance, Plan};

fn receive(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut requests, mut replies) = (io::stdin().lock(), io::stdout().lock());
    while !requests.fill_buf()?.is_empty() {
        let plan = Plan::from_bytes(&receive(&mut requests)?)?;
        let inputs: Vec<Vec<u8>> =
            plan.inputs().iter().map(|_| receive(&mut requests)).collect::<Result<_, _>>()?;
        let inputs: Vec<Input<'_>> = inputs.iter().map(|bytes| Input::from_bytes(bytes)).collect();
        // SAFETY: the plan comes from the process that started this one.
        let mut instance = unsafe { Instance::new(&plan) }?;
        // The second run finds the arena as the first left it.
        instance.run(&inputs)?;
        let outputs = instance.run(&inputs)?;
        for index in 0..plan.outputs().len() {
            let bytes = outputs.bytes(index)?;
            replies.write_all(&u32::try_from(bytes.len())?.to_le_bytes())?;
            replies.write_all(bytes)?;
        }
        replies.flush()?;
    }
    Ok(())
}
