//! These operators for a format that was made from them.

use super::call::Call;
use super::operators::Operator;
use super::proto::{AttrValue, ListValue, NodeDef};
use crate::Result;
use crate::import::ports::Needs;
use crate::ir::{Graph, Value};

/// The value of an attribute.
pub(crate) enum Setting {
    Integer(i64),
    Flag(bool),
    List(Vec<i64>),
    Text(&'static str),
}

/// The results of the supported operator of this name.
pub(crate) fn lower_operator(
    graph: &mut Graph,
    needs: &mut Needs,
    name: &str,
    inputs: &[Value],
    settings: &[(&str, Setting)],
) -> Result<Vec<Value>> {
    let attribute = |(name, setting): &(&str, Setting)| {
        let mut value = AttrValue::default();
        match setting {
            Setting::Integer(integer) => value.integer = Some(*integer),
            Setting::Flag(flag) => value.flag = Some(*flag),
            Setting::List(integers) => value.list = Some(ListValue { integers: integers.clone() }),
            Setting::Text(text) => value.text = Some(text.as_bytes().into()),
        }
        ((*name).to_owned(), value)
    };
    let node = &NodeDef { attr: settings.iter().map(attribute).collect(), ..NodeDef::default() };
    let mut call = Call { node, inputs, needs, fill_budget: &mut 0, read: Default::default() };
    Operator::named(name).expect("the caller names a supported one").lower(graph, &mut call)
}
