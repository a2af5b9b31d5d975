//! A builder that constructs an ONNX graph from tensor expressions.

use std::cell::RefCell;

use super::proto::{self, Attribute, DOUBLE, FLOAT, INT64, Node, STRING, Tensor};

#[derive(Default)]
pub(super) struct GraphBuilder {
    pub proto: RefCell<proto::Graph>,
    names: RefCell<Vec<String>>,
}

/// A handle to a tensor in a `GraphBuilder`: the builder reference and the value index.
#[derive(Clone, Copy)]
pub(super) struct GraphValue<'g>(&'g GraphBuilder, usize);

impl GraphBuilder {
    /// Creates a value named `name`. A generated name starts with a space, unlike any (trimmed) column name.
    pub fn create_value(&self, name: Option<&str>) -> GraphValue<'_> {
        let names = &mut *self.names.borrow_mut();
        names.push(name.map_or_else(|| format!(" {}", names.len()), String::from));
        GraphValue(self, names.len() - 1)
    }

    fn add_constant(
        &self,
        data_type: i32,
        dims: &[usize],
        raw_data: Vec<u8>,
        string_data: Vec<String>,
    ) -> GraphValue<'_> {
        let (value, dims) = (self.create_value(None), dims.iter().map(|&size| size as i64).collect());
        self.proto.borrow_mut().initializer.push(Tensor {
            dims,
            data_type,
            string_data,
            name: value.get_name(),
            raw_data,
        });
        value
    }

    pub fn add_floats(&self, dims: &[usize], values: &[f32]) -> GraphValue<'_> {
        let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.add_constant(FLOAT, dims, bytes.into_flattened(), Vec::new())
    }

    pub fn add_float(&self, value: f64) -> GraphValue<'_> {
        self.add_floats(&[], &[value as f32])
    }

    pub fn add_doubles(&self, values: impl IntoIterator<Item = f64>) -> GraphValue<'_> {
        let bytes: Vec<u8> = values.into_iter().flat_map(f64::to_le_bytes).collect();
        self.add_constant(DOUBLE, &[bytes.len() / 8], bytes, Vec::new())
    }

    pub fn add_ints(&self, values: impl IntoIterator<Item = i64>) -> GraphValue<'_> {
        let bytes: Vec<u8> = values.into_iter().flat_map(i64::to_le_bytes).collect();
        self.add_constant(INT64, &[bytes.len() / 8], bytes, Vec::new())
    }

    pub fn add_strings(&self, values: Vec<String>) -> GraphValue<'_> {
        self.add_constant(STRING, &[values.len()], Vec::new(), values)
    }

    pub fn add_node<'g>(
        &'g self,
        operator: &str,
        inputs: &[GraphValue],
        attribute: Vec<Attribute>,
        output: GraphValue<'g>,
    ) -> GraphValue<'g> {
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let (input, names) = (inputs.iter().map(|input| input.get_name()).collect(), vec![output.get_name()]);
        let node = Node { input, output: names, op_type: op_type.into(), attribute, domain: domain.into() };
        self.proto.borrow_mut().node.push(node);
        output
    }

    /// Concatenates `blocks` along axis 1.
    pub fn concat_columns<'g>(&'g self, blocks: &[GraphValue<'g>]) -> GraphValue<'g> {
        self.add_node("Concat", blocks, vec![Attribute::from_int("axis", 1)], self.create_value(None))
    }
}

impl<'g> GraphValue<'g> {
    fn get_name(self) -> String {
        self.0.names.borrow()[self.1].clone()
    }

    /// Applies `operator` with `self` as its first input.
    pub fn apply_operator(self, operator: &str, other_inputs: &[Self], attributes: Vec<Attribute>) -> Self {
        self.0.add_node(operator, &[&[self], other_inputs].concat(), attributes, self.0.create_value(None))
    }

    pub fn apply_unary_operator(self, operator: &str) -> Self {
        self.apply_operator(operator, &[], Vec::new())
    }

    pub fn apply_binary_operator(self, operator: &str, other: Self) -> Self {
        self.apply_operator(operator, &[other], Vec::new())
    }

    pub fn cast_to_type(self, element_type: i32) -> Self {
        self.apply_operator("Cast", &[], vec![Attribute::from_int("to", element_type.into())])
    }

    pub fn select_elements(self, if_true: Self, if_false: Self) -> Self {
        self.apply_operator("Where", &[if_true, if_false], Vec::new())
    }

    pub fn gather_columns(self, columns: impl IntoIterator<Item = usize>) -> Self {
        let columns = self.0.add_ints(columns.into_iter().map(|column| column as i64));
        self.apply_operator("Gather", &[columns], vec![Attribute::from_int("axis", 1)])
    }

    /// Reshapes to `trailing_dims`, keeping the first dimension.
    pub fn reshape_rows(self, trailing_dims: &[usize]) -> Self {
        self.apply_binary_operator(
            "Reshape",
            self.0.add_ints([0].into_iter().chain(trailing_dims.iter().map(|&size| size as i64))),
        )
    }

    /// Sums a rank-3 tensor along its last axis.
    pub fn sum_last_axis(self) -> Self {
        self.apply_operator("ReduceSum", &[self.0.add_ints([2])], vec![Attribute::from_int("keepdims", 0)])
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for GraphValue<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.apply_binary_operator(stringify!($operator), other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);
