//! Walking a graph's nodes, and carrying on past those that fail so that all are reported.

use std::cell::Cell;
use std::collections::HashMap;

use super::class_names::ClassNames;
use super::external::ExternalData;
use super::functions::{Functions, bound_attributes};
use super::node::{Item, Node};
use super::ops::{self, Operator};
use super::order::{self, Order};
use super::proto::{
    AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetId, plain_domain,
};
use super::unread::Asked;
use super::{Model, NEWEST_OPSET, tensor};
use crate::error::{bail, ensure};
use crate::import::bounded::{Bounded, Dimensions, Padder, Sizes};
use crate::import::faults::{self, CUT_OR_REPLACE};
use crate::import::ports::{Needs, quoted, unknown_name};
use crate::import::{CustomOperators, ImportOptions};
use crate::ir::{Graph, Output, Tensor};
use crate::limits::{MAX_NESTING, MAX_NODES};
use crate::{Error, Result};

/// What each name stands for in one graph or function.
pub(super) type Scope<'a> = HashMap<&'a str, Item>;

/// What the whole of one import shares.
pub(super) struct Importer<'a> {
    model: &'a Model,
    pub options: &'a ImportOptions,
    functions: Functions<'a>,
    external: &'a ExternalData<'a>,
    custom: Option<&'a mut dyn CustomOperators>,
    table_bytes: &'a Cell<usize>,
    /// Why each [`Item::Failed`] failed. They only matter if an output turns out to need one.
    pub faults: Vec<Error>,
    /// The nodes that have been lowered, counting each time that a body is.
    visited: usize,
    /// Those of them that come from unrolling.
    pub unrolled: usize,
}

/// Where in the model a list of nodes is.
#[derive(Clone)]
pub(super) struct Frame<'a> {
    opsets: &'a [OperatorSetId],
    /// The attributes of the call, inside a function.
    attributes: Option<Vec<(&'a str, &'a AttributeProto)>>,
    /// The nodes that this is inside, as the start of a message.
    path: String,
    depth: usize,
}

/// The graph that nodes are added to.
pub(super) struct Site<'s> {
    pub graph: &'s mut Graph,
    pub needs: &'s mut Needs,
    pub sizes: &'s mut Sizes,
}

/// What an operator with sub-graphs needs in order to lower them.
pub(super) struct Nested<'i, 'a> {
    pub importer: &'i mut Importer<'a>,
    pub frame: Frame<'a>,
    /// The name of the node, for the steps that it becomes.
    pub label: &'i str,
    /// What the sub-graphs read from the graphs around them.
    pub captures: Vec<(&'a str, Item)>,
}

impl<'a> Importer<'a> {
    pub fn new(
        model: &'a Model,
        options: &'a ImportOptions,
        functions: Functions<'a>,
        external: &'a ExternalData<'a>,
        table_bytes: &'a Cell<usize>,
        custom: Option<&'a mut dyn CustomOperators>,
    ) -> Self {
        let faults = Vec::new();
        Self {
            model,
            options,
            functions,
            external,
            custom,
            table_bytes,
            faults,
            visited: 0,
            unrolled: 0,
        }
    }

    /// Lowers the model's own graph. The `refused` inputs have types that cannot be compiled.
    pub fn main_graph(
        &mut self,
        site: &mut Site,
        (inputs, mut dimensions): (impl Iterator<Item = (&'a str, Bounded)>, Dimensions),
        refused: &[(&'a str, Error)],
        wanted: &'a [String],
    ) -> Result<Vec<Output>> {
        let Model { graph: proto, opsets, .. } = self.model;
        (self.visited, self.unrolled) = (0, 0);
        self.faults = refused.iter().map(|(_, why)| why.clone()).collect();
        self.table_bytes.set(0);
        let mut scope: Scope = inputs.map(|(name, value)| (name, value.into())).collect();
        scope.extend(refused.iter().map(|&(name, _)| (name, Item::Failed)));
        let frame = Frame { opsets, attributes: None, path: String::new(), depth: 0 };
        let names: Vec<&str> = wanted.iter().map(String::as_str).collect();
        let items = self.graph(site, &frame, proto, scope, &names)?;
        let mut outputs = Vec::new();
        for (name, item) in wanted.iter().cloned().zip(items) {
            let mut padder = Padder { g: site.graph, sizes: site.sizes };
            let item = match item {
                Item::Tensor(value) => Item::Bounded(Bounded::whole(padder.g, value)),
                other => other,
            };
            let kind = match item {
                Item::Bounded(x) => {
                    outputs.push(padder.output(name, &x, &mut dimensions, self.options)?);
                    continue;
                }
                Item::Stacked { rows, length, .. } => {
                    outputs.push(Output { length: Some(length), ..Output::new(name, rows) });
                    continue;
                }
                Item::Tensor(_) | Item::Failed => continue,
                Item::Sequence(_) => "a sequence",
                Item::Absent => "an empty optional",
            };
            let error = Error::new(format!("output {}: {kind} cannot be an output", quoted(&name)));
            self.faults.push(error.with_help("choose plain tensors with `outputs`"));
        }
        match outputs.len() == wanted.len() {
            true => Ok(outputs),
            false => Err(faults::report(std::mem::take(&mut self.faults))),
        }
    }

    /// Lowers what `outputs` need of a graph whose inputs and captures are in `scope`.
    pub fn graph(
        &mut self,
        site: &mut Site,
        frame: &Frame<'a>,
        proto: &'a GraphProto,
        mut scope: Scope<'a>,
        outputs: &[&'a str],
    ) -> Result<Vec<Item>> {
        let order = Order::new(&proto.node, outputs)?;
        let external = self.external;
        let mut store = |name: &'a str, decode: &dyn Fn() -> Result<Tensor>| {
            if order.used.contains(name) && !scope.contains_key(name) {
                site.graph.set_name(name);
                let item = decode().map(|tensor| Item::Tensor(site.graph.constant(tensor)));
                let place = || format!("{}initializer {}", frame.path, quoted(name));
                scope.insert(name, item.unwrap_or_else(|error| self.fail(error.at(place()))));
            }
        };
        for dense in &proto.initializer {
            store(&dense.name, &|| tensor::decode(dense, external));
        }
        for sparse in &proto.sparse_initializer {
            store(&sparse.values.name, &|| tensor::decode_sparse(sparse, external));
        }
        self.nodes(site, frame, &proto.node, &order, scope, outputs)
    }

    fn fail(&mut self, fault: Error) -> Item {
        self.faults.push(fault);
        Item::Failed
    }

    fn nodes(
        &mut self,
        site: &mut Site,
        frame: &Frame<'a>,
        nodes: &'a [NodeProto],
        order: &Order<'a>,
        mut scope: Scope<'a>,
        outputs: &[&'a str],
    ) -> Result<Vec<Item>> {
        ensure!(frame.depth <= MAX_NESTING, "it is nested deeper than the limit of {MAX_NESTING}");
        self.visited += order.nodes.len() + 1;
        ensure!(self.visited <= MAX_NODES, "the model expands past the limit of {MAX_NODES} nodes");
        let mut class_names = ClassNames::default();
        for &index in &order.nodes {
            let proto = &nodes[index];
            let place = || format!("{}{}", frame.path, proto.describe(index));
            let items = class_names.follow(proto);
            let items = items.and_then(|()| self.node(site, frame, proto, order, &scope, &place));
            let items = items.unwrap_or_else(|error| {
                let help = error.help().unwrap_or(CUT_OR_REPLACE).to_owned();
                self.faults.push(error.with_help(help).at(place()));
                Vec::new()
            });
            let items = items.into_iter().chain(std::iter::repeat(Item::Failed));
            for (name, item) in proto.output.iter().zip(items).filter(|(name, _)| !name.is_empty())
            {
                let is_new = scope.insert(name, item).is_none();
                ensure!(is_new, "{}: {} already has a value", place(), quoted(name));
            }
        }
        let made = || nodes.iter().flat_map(|node| &node.output).map(String::as_str);
        let find =
            |&name| scope.get(name).cloned().ok_or_else(|| unknown_name("tensor", name, made()));
        outputs.iter().map(find).collect()
    }

    /// A node's results, or none if it fails only because something before it did.
    fn node(
        &mut self,
        site: &mut Site,
        frame: &Frame<'a>,
        proto: &'a NodeProto,
        order: &Order<'a>,
        scope: &Scope<'a>,
        place: &dyn Fn() -> String,
    ) -> Result<Vec<Item>> {
        let find = |name: &str| match scope.get(name) {
            Some(item) => Ok(item.clone()),
            None if name.is_empty() => Ok(Item::Absent),
            None => Err(Error::new(format!("it reads {}, which nothing defines", quoted(name)))
                .with_help("export the model again")),
        };
        let attributes = frame.resolve(proto)?;
        let mut node = Node {
            proto,
            opset: 0,
            asked: Asked::nothing(attributes.len(), proto.input.len()),
            attributes,
            operands: proto.input.iter().map(|name| find(name)).collect::<Result<_>>()?,
            wanted: proto.output.iter().map(|name| order.used.contains(name.as_str())).collect(),
            external: self.external,
            table_bytes: self.table_bytes,
            planted: &self.model.planted,
            lasting: &self.options.lasting,
            unknown: Cell::new(None),
            moves: Cell::new(false),
        };
        let inside =
            || Frame { path: format!("{}, in ", place()), depth: frame.depth + 1, ..frame.clone() };
        let name = proto.operator();
        let label = [&proto.name].into_iter().chain(&proto.output).find(|name| !name.is_empty());
        let label = label.unwrap_or(&name).as_str();
        site.graph.set_name(label);
        let is_blocked = node.operands.iter().any(Item::is_failed);
        let result = match (self.functions.called_by(proto), self.supplier(&name)) {
            (_, Some(_)) if is_blocked => return Ok(Vec::new()),
            (_, Some(custom)) => {
                // The user's operator takes the place of the whole node, with its settings.
                node.attributes.iter().for_each(|(name, _)| node.ignore(name));
                let inputs = (0..proto.input.len()).filter_map(|at| node.optional(at).transpose());
                (inputs.collect::<Result<Vec<_>>>())
                    .and_then(|inputs| custom.lower(site.graph, &name, &inputs))
                    .map(|values| values.into_iter().map(Item::Tensor).collect())
            }
            (Some(function), None) => return self.call(site, inside(), function, &node),
            (None, None) => {
                let operator = ops::find(&name)?;
                if is_blocked {
                    self.list_unsupported(&inside(), proto);
                    return Ok(Vec::new());
                }
                node.opset = self.opset(frame, plain_domain(&proto.domain))?;
                match operator {
                    Operator::Control(lower) => {
                        let captures = order::captures(proto).into_iter();
                        let captures = captures.map(|name| Ok((name, find(name)?)));
                        let captures = captures.collect::<Result<_>>()?;
                        let mut nested =
                            Nested { importer: self, frame: inside(), label, captures };
                        match lower(&mut nested, site, &node) {
                            Ok(items) if items.is_empty() => return Ok(items),
                            result => result,
                        }
                    }
                    _ => ops::bounded::lower(&name, operator, site, &mut node, self.options),
                }
            }
        };
        let items = result.map_err(|error| match node.unknown.get() {
            Some(value) => site.needs.explain(site.graph, value, &error),
            None => error,
        })?;
        site.needs.has_moving_slices |= node.moves.get();
        node.check_all_read()?;
        node.check_outputs(items.len()).map(|()| items)
    }

    fn supplier(&mut self, operator: &str) -> Option<&mut &'a mut dyn CustomOperators> {
        self.custom.as_mut().filter(|custom| custom.supplies(operator))
    }

    /// Records the operators without a lowering in the sub-graphs of a node that cannot be reached.
    fn list_unsupported(&mut self, frame: &Frame<'a>, outer: &'a NodeProto) {
        for (index, node) in outer.graphs().flat_map(|graph| graph.node.iter().enumerate()) {
            let (name, place) = (node.operator(), frame.path.clone() + &node.describe(index));
            if self.supplier(&name).is_none() && self.functions.called_by(node).is_none() {
                self.faults.extend(ops::find(&name).err().map(|error| error.at(&place)));
            }
            self.list_unsupported(&Frame { path: place + ", in ", ..frame.clone() }, node);
        }
    }

    fn opset(&self, frame: &Frame, domain: &str) -> Result<i64> {
        let mut opsets = frame.opsets.iter().chain(&self.model.opsets);
        match opsets.find(|opset| plain_domain(&opset.domain) == domain).map(|set| set.version) {
            Some(version) if domain.is_empty() && !(1..=NEWEST_OPSET).contains(&version) => {
                Err(Error::new(format!("opset {version} is not known"))
                    .with_help(format!("export the model with opset {NEWEST_OPSET} or earlier")))
            }
            Some(version) => Ok(version),
            None if domain.is_empty() => bail!("the model does not say which opset it uses"),
            None => Ok(1),
        }
    }

    fn call(
        &mut self,
        site: &mut Site,
        mut frame: Frame<'a>,
        function: &'a FunctionProto,
        node: &Node<'a>,
    ) -> Result<Vec<Item>> {
        let (takes, gives) = (function.input.len(), function.output.len());
        ensure!(
            node.operands.len() <= takes && node.wanted.len() <= gives,
            "the function has only {takes} inputs and {gives} outputs"
        );
        frame.opsets = &function.opset_import;
        frame.attributes = Some(bound_attributes(function, &node.attributes)?);
        let operands = node.operands.iter().cloned().chain(std::iter::repeat(Item::Absent));
        let scope = function.input.iter().map(String::as_str).zip(operands).collect();
        let wanted = function.output.iter().zip(&node.wanted).filter(|(_, wanted)| **wanted);
        let names: Vec<&str> = wanted.map(|(name, _)| name.as_str()).collect();
        let order = Order::new(&function.node, &names)?;
        let mut items =
            self.nodes(site, &frame, &function.node, &order, scope, &names)?.into_iter();
        let item = |&wanted: &bool| wanted.then(|| items.next()).flatten().unwrap_or(Item::Absent);
        Ok(node.wanted.iter().map(item).collect())
    }
}

impl<'a> Frame<'a> {
    /// A node's attributes, with the caller's in place of references to them.
    fn resolve(&self, node: &'a NodeProto) -> Result<Vec<(&'a str, &'a AttributeProto)>> {
        let mut resolved = Vec::new();
        for attribute in &node.attribute {
            let value = match (attribute.ref_attr_name.as_str(), &self.attributes) {
                ("", _) => Some(attribute),
                (name, Some(given)) => given.iter().find(|(key, _)| *key == name).map(|it| it.1),
                (_, None) => bail!(
                    "the attribute {} refers to a function's, outside any function",
                    quoted(&attribute.name)
                ),
            };
            resolved.extend(value.map(|value| (attribute.name.as_str(), value)));
        }
        Ok(resolved)
    }
}
