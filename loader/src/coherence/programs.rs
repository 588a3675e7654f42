//! Elementwise programs, epilogues and copies.

use hardwire_kernels::params::{Affine, Finish, Opcode, Program, Strided, Transfer, Transposition};

use super::{
    Call, Coherent, Verdict, adjacent, floats, held_floats, product, require, rows, sized, steps_by,
};

fn sizes<'a>(call: &Call<'a>, tensor: &Strided) -> impl Iterator<Item = usize> + use<'a> {
    call.table.list(tensor.axes).iter().map(|axis| axis.size)
}

fn has_elements(call: &Call<'_>, tensor: &Strided, elements: usize) -> bool {
    let whole = sizes(call, tensor).count() >= 2 && product(sizes(call, tensor)) == elements;
    !tensor.address.is_none() && sized(&[elements]) && whole
}

impl Coherent for Program {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let (operands, strip) = (call.table.list(self.operands), self.strip);
        let tensors = || operands.iter().chain([&self.output]);
        require!(tensors().all(|tensor| has_elements(call, tensor, self.elements)));
        require!(strip > 0, call.is_general() || strip.is_multiple_of(16));
        let room = Self::REGISTER_BYTES / if call.is_general() { 8 } else { 4 } / strip;
        let mut is_set = vec![false; room.min(Self::MAX_REGISTERS)];
        for instruction in call.table.list(self.instructions) {
            let arguments = &instruction.arguments;
            let were_set = |registers: &[usize]| {
                registers.iter().all(|&register| is_set.get(register) == Some(&true))
            };
            match instruction.opcode.get() {
                Opcode::Load => require!(arguments[0] < operands.len()),
                Opcode::Literal => {}
                Opcode::Quantise | Opcode::Dequantise => require!(were_set(&arguments[..1])),
                _ => require!(were_set(arguments)),
            }
            require!(instruction.target < is_set.len());
            is_set[instruction.target] = true;
        }
        require!(!self.instructions.is_empty());
        Ok(())
    }
}

impl Coherent for Transfer {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { from, to, elements } = self;
        require!(has_elements(call, from, *elements), has_elements(call, to, *elements));
        require!(sizes(call, from).eq(sizes(call, to)));
        require!(from.dtype.get().size() == to.dtype.get().size());
        Ok(())
    }
}

impl Coherent for Transposition {
    fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { from, to } = self;
        require!(rows(from), floats(to), steps_by(to, 2, 1), from.shape == to.shape);
        Ok(())
    }
}

/// Checks the epilogue of a result with these rows and columns.
pub(super) fn finishes(finish: &Finish, call: &Call<'_>, shape: [usize; 2]) -> Verdict {
    let Finish { output, bias, residual, .. } = finish;
    require!(held_floats(output, call.held[1]), adjacent(output), output.shape == shape);
    require!(!call.held[1] || steps_by(output, 0, shape[1]));
    require!(bias.is_none() || rows(bias) && bias.shape[0] >= shape[1] + call.lanes());
    require!(residual.is_none() || rows(residual) && residual.shape == shape);
    Ok(())
}

impl Coherent for Affine {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { x, factors, finish }, [tables, height, width]) = (self, self.x.shape);
        require!(rows(x), factors.is_none() || rows(factors) && factors.shape == [tables, width]);
        finishes(finish, call, [tables * height, width])
    }
}
