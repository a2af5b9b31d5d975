//! The subset of ONNX's protocol buffer schema that an export uses.

use prost::Message;

pub(super) const FLOAT: i32 = 1;
pub(super) const INT64: i32 = 7;
pub(super) const STRING: i32 = 8;
pub(super) const BOOL: i32 = 9;
pub(super) const DOUBLE: i32 = 11;

/// Declares protobuf message structs from the type and tag number of each field in the ONNX schema.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($wire:tt)*),)* })*) => {
        $(#[derive(Clone, Message)]
        pub(super) struct $name { $(#[prost($($wire)*)] pub $field: $type,)* })*
    };
}

messages! {
    Model {
        ir_version: i64 = (int64, tag = "1"),
        producer_name: String = (string, tag = "2"),
        producer_version: String = (string, tag = "3"),
        graph: Option<Graph> = (message, optional, tag = "7"),
        opset_import: Vec<OperatorSet> = (message, repeated, tag = "8"),
        metadata_props: Vec<Entry> = (message, repeated, tag = "14"),
    }
    OperatorSet {
        domain: String = (string, tag = "1"),
        version: i64 = (int64, tag = "2"),
    }
    Entry {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    Graph {
        node: Vec<Node> = (message, repeated, tag = "1"),
        name: String = (string, tag = "2"),
        initializer: Vec<Tensor> = (message, repeated, tag = "5"),
        input: Vec<ValueInfo> = (message, repeated, tag = "11"),
        output: Vec<ValueInfo> = (message, repeated, tag = "12"),
    }
    Node {
        input: Vec<String> = (string, repeated, tag = "1"),
        output: Vec<String> = (string, repeated, tag = "2"),
        op_type: String = (string, tag = "4"),
        attribute: Vec<Attribute> = (message, repeated, tag = "5"),
        domain: String = (string, tag = "7"),
    }
    Attribute {
        name: String = (string, tag = "1"),
        f: Option<f32> = (float, optional, tag = "2"),
        i: Option<i64> = (int64, optional, tag = "3"),
        ints: Vec<i64> = (int64, repeated, tag = "8"),
        strings: Vec<String> = (string, repeated, tag = "9"),
        kind: i32 = (int32, tag = "20"),
    }
    Tensor {
        dims: Vec<i64> = (int64, repeated, tag = "1"),
        data_type: i32 = (int32, tag = "2"),
        string_data: Vec<String> = (string, repeated, tag = "6"),
        name: String = (string, tag = "8"),
        raw_data: Vec<u8> = (bytes = "vec", tag = "9"),
    }
    ValueInfo {
        name: String = (string, tag = "1"),
        kind: Option<Type> = (message, optional, tag = "2"),
    }
    Type {
        tensor_type: Option<TensorType> = (message, optional, tag = "1"),
    }
    TensorType {
        elem_type: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
    }
    Shape {
        dim: Vec<Dimension> = (message, repeated, tag = "1"),
    }
    Dimension {
        dim_value: Option<i64> = (int64, optional, tag = "1"),
        dim_param: Option<String> = (string, optional, tag = "2"),
    }
}

impl Attribute {
    fn new(name: &str, kind: i32) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    pub fn from_float(name: &str, value: f32) -> Self {
        Self { f: Some(value), ..Self::new(name, 1) }
    }

    pub fn from_int(name: &str, value: i64) -> Self {
        Self { i: Some(value), ..Self::new(name, 2) }
    }

    pub fn from_ints(name: &str, ints: Vec<i64>) -> Self {
        Self { ints, ..Self::new(name, 7) }
    }

    pub fn from_strings(name: &str, strings: Vec<String>) -> Self {
        Self { strings, ..Self::new(name, 8) }
    }
}

impl ValueInfo {
    /// Describes a tensor with a dynamic row count and, if `width` is set, a second dimension of that size.
    pub fn new_batched_tensor(name: &str, elem_type: i32, width: Option<usize>) -> Self {
        let rows = Dimension { dim_param: Some("rows".into()), dim_value: None };
        let width = width.map(|width| Dimension { dim_value: Some(width as i64), dim_param: None });
        let shape = Some(Shape { dim: [rows].into_iter().chain(width).collect() });
        Self { name: name.into(), kind: Some(Type { tensor_type: Some(TensorType { elem_type, shape }) }) }
    }
}
