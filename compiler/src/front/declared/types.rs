//! Types as the user writes them, and checking values against them.

use syn::{GenericArgument, PathArguments, PathSegment, Type};

use super::interpreter::{At, Flow, Interpreter, literal};
use super::module::Function;
use super::problems::{refusal, unknown};
use super::value::{Val, text};
use super::weights::Spread;
use crate::Error;
use crate::ir::{DType, TensorType};
use crate::limits::MAX_NESTING;

/// `Tensor<f32, 1, _>`, or the bare `Tensor` that fits any.
#[derive(Clone, Default)]
pub(super) struct TensorPattern {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<Option<usize>>>,
}

impl TensorPattern {
    /// The type, if nothing is left open.
    pub fn exact(&self) -> Option<TensorType> {
        let shape: Option<Vec<usize>> = self.shape.as_ref()?.iter().copied().collect();
        Some(TensorType::new(self.dtype?, shape?))
    }

    fn admits(&self, ty: &TensorType) -> bool {
        let fits = |(wanted, size): (&Option<usize>, &usize)| wanted.is_none_or(|w| w == *size);
        let same =
            |shape: &Vec<_>| shape.len() == ty.rank() && shape.iter().zip(&ty.shape).all(fits);
        self.dtype.is_none_or(|dtype| dtype == ty.dtype) && self.shape.as_ref().is_none_or(same)
    }

    fn describe(&self) -> String {
        let size = |size: &Option<usize>| size.map_or("_".to_owned(), |size| size.to_string());
        let sizes: Vec<String> = self.shape.iter().flatten().map(size).collect();
        format!("{}[{}]", self.dtype.map_or("_", DType::name), sizes.join(", "))
    }
}

/// A type as the user would write it, such as `Tensor<f32, 1, 10>`.
pub(super) fn written(wrapper: &str, ty: &TensorType) -> String {
    let sizes: String = ty.shape.iter().map(|size| format!(", {size}")).collect();
    format!("{wrapper}<{}{sizes}>", ty.dtype)
}

/// The last segment of a type's path.
pub(super) fn segment(ty: &Type) -> Option<&PathSegment> {
    match ty {
        Type::Path(path) => path.path.segments.last(),
        Type::Group(group) => segment(&group.elem),
        _ => None,
    }
}

pub(super) fn type_name(ty: &Type) -> Option<String> {
    segment(ty).map(|segment| text(&segment.ident))
}

/// What stands between a type's angle brackets.
pub(super) fn type_arguments(ty: &Type) -> Vec<&GenericArgument> {
    match segment(ty).map(|segment| &segment.arguments) {
        Some(PathArguments::AngleBracketed(list)) => list.args.iter().collect(),
        _ => Vec::new(),
    }
}

impl<'a> Interpreter<'a> {
    /// A type without its references and aliases.
    pub fn resolve<'t>(&self, mut ty: &'t Type) -> &'t Type
    where
        'a: 't,
    {
        for _ in 0..MAX_NESTING {
            ty = match ty {
                Type::Group(inner) => &inner.elem,
                Type::Paren(inner) => &inner.elem,
                Type::Reference(inner) => &inner.elem,
                _ => match type_name(ty).and_then(|name| self.module.aliases.get(&name)) {
                    Some(alias) => alias,
                    None => break,
                },
            };
        }
        ty
    }

    /// Reads `Tensor<..>` or `State<..>`.
    pub fn tensor_pattern(&mut self, ty: &Type) -> Flow<TensorPattern> {
        let resolved = self.resolve(ty);
        if !matches!(type_name(resolved).as_deref(), Some("Tensor" | "State")) {
            let error = Error::new("expected a tensor type, such as `Tensor<f32, 1, 3, 224, 224>`");
            return Err(self.fail(ty, error));
        }
        let arguments = type_arguments(resolved);
        let Some((element, sizes)) = arguments.split_first() else {
            return Ok(TensorPattern::default());
        };
        let dtype = match element {
            GenericArgument::Type(Type::Infer(_)) => None,
            _ => Some(self.element_type(element)?),
        };
        let shape = sizes.iter().map(|size| self.size(size)).collect::<Flow<_>>()?;
        Ok(TensorPattern { dtype, shape: Some(shape) })
    }

    fn element_type(&mut self, argument: &GenericArgument) -> Flow<DType> {
        let name = match argument {
            GenericArgument::Type(ty) => type_name(self.resolve(ty)).unwrap_or_default(),
            _ => String::new(),
        };
        DType::from_name(&name).ok_or_else(|| {
            let names: Vec<&str> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            self.fail(argument, unknown("expected an element type".to_owned(), "", &names))
        })
    }

    fn size(&mut self, argument: &GenericArgument) -> Flow<Option<usize>> {
        let value = match argument {
            GenericArgument::Const(expr) => self.evaluate(expr)?,
            GenericArgument::Type(ty) => match self.resolve(ty) {
                Type::Infer(_) => return Ok(None),
                Type::Path(path) => self.path(&path.path)?,
                _ => return Err(self.fail(argument, Error::new("expected a size"))),
            },
            _ => return Err(self.fail(argument, Error::new("expected a size"))),
        };
        self.convert(argument, value).map(Some)
    }

    /// Defines each const parameter of a function as the size that stands in its place.
    pub fn infer_generics(&mut self, function: &Function, arguments: &[(At, Val)]) -> Flow<()> {
        for generic in function.signature.generics.const_params() {
            let is_generic = |argument: &&GenericArgument| {
                matches!(argument,
                GenericArgument::Type(ty) if segment(ty).is_some_and(|s| s.ident == generic.ident))
            };
            let size = function.parameters.iter().zip(arguments).find_map(|(parameter, given)| {
                let written = type_arguments(self.resolve(&parameter.syntax.ty));
                let axis = written.iter().skip(1).position(is_generic)?;
                let Val::Tensor(value) = given.1 else { return None };
                // A missing axis is reported when the argument meets its type.
                Some(self.graph.shape(value).get(axis).copied().unwrap_or(1))
            });
            let size = size.ok_or_else(|| {
                let message = format!("no tensor argument gives `{}` its size", generic.ident);
                self.fail(&generic.ident, Error::new(message))
            })?;
            self.define(text(&generic.ident), Some(Val::size(size)));
        }
        Ok(())
    }

    /// Checks a value against a type, which also turns weights and numbers into tensors.
    pub fn conform(&mut self, ty: &Type, value: Val, at: At) -> Flow<Val> {
        let resolved = self.resolve(ty);
        let types: Vec<&Type> = match (resolved, &value) {
            (Type::Infer(_), _) => return Ok(value),
            (Type::Tuple(tuple), _) => tuple.elems.iter().collect(),
            (Type::Array(array), _) => {
                let length: usize = self.evaluate_as(&array.len)?;
                self.unpack(at, value.clone(), length)?;
                vec![&array.elem; length]
            }
            (Type::Slice(slice), Val::List(items)) => vec![&slice.elem; items.len()],
            _ => return self.conform_single(resolved, value, at),
        };
        let items = self.unpack(at, value, types.len())?;
        let items = types.iter().zip(items).map(|(ty, item)| self.conform(ty, item, at));
        items.collect::<Flow<_>>().map(Val::List)
    }

    fn conform_single(&mut self, ty: &Type, value: Val, at: At) -> Flow<Val> {
        let name = type_name(ty).unwrap_or_default();
        match (name.as_str(), DType::from_name(&name), &value) {
            ("Tensor" | "State", ..) => self.conform_tensor(ty, value, at),
            ("Weights", _, Val::Weights(_)) | ("Vec", _, Val::List(_)) => Ok(value),
            ("Range" | "RangeInclusive", _, Val::Range(_)) => Ok(value),
            ("Weights", ..) => Err(self.mismatch(at, "weights", &value)),
            ("Vec" | "Range" | "RangeInclusive", ..) => Err(self.mismatch(at, &name, &value)),
            ("str" | "String", ..) => self.convert::<String>(at, value.clone()).map(|_| value),
            ("bool", ..) => self.convert(at, value).map(Val::Bool),
            (_, Some(dtype), _) if dtype.is_float() => self.convert(at, value).map(Val::Float),
            ("isize", ..) => self.convert(at, value).map(Val::Int),
            (_, Some(dtype), _) if dtype.is_signed() => self.convert(at, value).map(Val::Int),
            ("usize", ..) | (_, Some(_), _) => self.convert(at, value).map(Val::size),
            _ => {
                let help = "it has `Tensor`, `State`, `Weights`, numbers, `bool`, `&str`, arrays \
                            and tuples";
                Err(self.fail(ty, refusal("a model cannot use this type", help)))
            }
        }
    }

    fn conform_tensor(&mut self, ty: &Type, value: Val, at: At) -> Flow<Val> {
        let pattern = self.tensor_pattern(ty)?;
        let mut subject = "this".to_owned();
        if let Val::Weights(name) = &value {
            subject = format!("`{name}`");
            if let Some(exact) = pattern.exact() {
                self.weight(at, name, Some((&exact.shape, Spread::UNIT)))?;
            }
        }
        let tensor = match (&value, pattern.exact()) {
            (Val::Int(_) | Val::Float(_) | Val::Bool(_), Some(exact)) => {
                let number = exact.check().and_then(|()| literal(&value, Some(exact.dtype)));
                let number = self.check(at, number)?;
                self.graph.constant(number.broadcast(&exact.shape))
            }
            _ => self.tensor(at, value, pattern.dtype)?,
        };
        let found = self.graph.ty(tensor);
        if pattern.admits(found) {
            return Ok(Val::Tensor(tensor));
        }
        let message = format!("{subject} is declared as {}, but is {found}", pattern.describe());
        let help = format!("if the tensor is right, its type is `{}`", written("Tensor", found));
        Err(self.fail(at, refusal(message, help)))
    }
}
