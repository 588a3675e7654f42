//! Named dimensions: `N = 4`, `N = [1, 8]`, `N = 1..=8`, `N = ..=512` and `N = range(..)`.

use syn::{Expr, Ident, RangeLimits};

use super::syntax::{Entry, call, expected, identifier, integer, list, plain};
use crate::declared::problems::{spanned, unknown};

/// A dimension and the sizes that get a schedule.
pub struct DeclaredDimension {
    pub name: Ident,
    /// The least size that a run may have.
    pub least: usize,
    /// Ascending. The last is the greatest size that a run may have.
    pub sizes: Vec<usize>,
    /// Whether the user promised that every size from the least to the greatest runs.
    pub is_range: bool,
    /// Whether it has only a bound, which is then its one size.
    pub is_bounded: bool,
}

impl DeclaredDimension {
    pub fn parse(entry: &Entry) -> syn::Result<Self> {
        let value = plain(&entry.value);
        let bound = bound(value)?;
        let (least, mut sizes) = match value {
            _ if bound.is_some() => (Some(1), Vec::from_iter(bound)),
            Expr::Range(range) => {
                let (Some(start), Some(end)) = (&range.start, &range.end) else {
                    return Err(expected(value, "a range with both ends, such as `1..=8`"));
                };
                let beyond = usize::from(matches!(range.limits, RangeLimits::HalfOpen(_)));
                (Some(integer(start)?), vec![integer::<usize>(end)?.saturating_sub(beyond)])
            }
            _ if call(value).is_some_and(|(name, _)| name == "range") => range(entry)?,
            _ => (None, list(value, integer)?),
        };
        sizes.sort_unstable();
        sizes.dedup();
        let (is_range, least) = (least.is_some(), least.or(sizes.first().copied()).unwrap_or(0));
        if least == 0 || sizes[0] < least {
            return Err(expected(value, "sizes of 1 or more, with the least first"));
        }
        Ok(Self {
            name: identifier(&entry.key)?,
            least,
            sizes,
            is_range,
            is_bounded: bound.is_some(),
        })
    }

    /// Whether every run has the same size.
    pub fn is_fixed(&self) -> bool {
        self.sizes == [self.least]
    }
}

/// The greatest size of `..=512`, or of `..513`.
pub fn bound(value: &Expr) -> syn::Result<Option<usize>> {
    let Expr::Range(syn::ExprRange { start: None, limits, end: Some(end), .. }) = plain(value)
    else {
        return Ok(None);
    };
    let beyond = usize::from(matches!(limits, RangeLimits::HalfOpen(_)));
    Ok(Some(integer::<usize>(end)?.saturating_sub(beyond)))
}

/// The least size and the preferred ones of `range(min = 1, max = 32, optimals = [1, 8])`.
fn range(entry: &Entry) -> syn::Result<(Option<usize>, Vec<usize>)> {
    let (mut least, mut greatest, mut sizes) = (1, None, Vec::new());
    for Entry { name, key, value } in entry.nested()? {
        match name.as_str() {
            "min" => least = integer(&value)?,
            "max" => greatest = Some(integer(&value)?),
            "optimals" => sizes = list(&value, integer)?,
            other => {
                let message = format!("a range has no `{other}`");
                return Err(spanned(&key, &unknown(message, other, &["min", "max", "optimals"])));
            }
        }
    }
    let greatest = greatest.ok_or_else(|| expected(&entry.value, "`max = ..` in the range"))?;
    if !sizes.iter().all(|size| (least..=greatest).contains(size)) {
        return Err(expected(&entry.value, "`optimals` that lie from `min` to `max`"));
    }
    sizes.push(greatest);
    Ok((Some(least), sizes))
}
