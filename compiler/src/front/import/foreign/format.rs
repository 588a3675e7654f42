//! What each format is called, and how to convert it.

use self::Format::*;
use super::Role;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Onnx,
    GraphDef,
    Plan,
    Safetensors,
    NumPy,
    TensorProto,
    OnnxText,
    GraphDefText,
    SavedModel,
    Ort,
    PyTorch,
    Pickle,
    TfLite,
    Keras,
    Hdf5,
    Gguf,
    /// What another engine has made of a model.
    Converted(&'static str),
    Archive(&'static str),
    Image(&'static str),
    Sound(&'static str),
    Raw,
    WebPage,
    Json,
    Text,
}

impl Format {
    /// Whether this is what the role's reader takes, whose own error then says more.
    pub fn serves(self, role: Role) -> bool {
        match role {
            Role::Model(front) => self.key() == Some(front.key),
            Role::Plan => matches!(self, Plan | Json | Text),
            Role::Weights => matches!(self, Safetensors | Gguf | Json | Text),
            Role::Tensor => matches!(self, NumPy | TensorProto),
        }
    }

    /// That of the front end which reads it.
    pub fn key(self) -> Option<&'static str> {
        match self {
            Onnx => Some("onnx"),
            GraphDef => Some("tf"),
            TfLite => Some("tflite"),
            _ => None,
        }
    }

    pub fn name(self) -> String {
        match self {
            Onnx => "an ONNX model",
            GraphDef => "a TensorFlow GraphDef",
            Plan => "a saved plan",
            Safetensors => "a safetensors checkpoint",
            NumPy => "a NumPy file",
            TensorProto => "an ONNX tensor",
            OnnxText => "an ONNX model in text form",
            GraphDefText => "a TensorFlow GraphDef in text form",
            SavedModel => "a TensorFlow SavedModel",
            Ort => "a file in ONNX Runtime's ORT format",
            PyTorch => "a PyTorch file",
            Pickle => "a Python pickle",
            TfLite => "a TensorFlow Lite model",
            Keras => "a Keras model",
            Hdf5 => "an HDF5 file, as Keras saves",
            Gguf => "a GGUF file",
            Converted(name) => name,
            Archive(kind) => return format!("an archive ({kind})"),
            Image(kind) => return format!("an image ({kind})"),
            Sound(kind) => return format!("a sound file ({kind})"),
            Raw => "raw binary data",
            WebPage => "a web page",
            Json => "JSON text",
            Text => "plain text, such as CSV",
        }
        .to_owned()
    }

    pub fn remedy(self, role: Role) -> &'static str {
        match (self, role) {
            (Archive(_), _) => "unpack it, and name the file that comes out",
            (WebPage, _) => "use the link to the file itself, and not to the page that shows it",
            (_, Role::Model(_) | Role::Plan) => self.to_model(),
            (_, Role::Weights) => self.to_weights(),
            (_, Role::Tensor) => self.to_tensor(),
        }
    }

    fn to_model(self) -> &'static str {
        match self {
            Onnx => "name it with `onnx` in a declaration; for the command, end its name in .onnx",
            GraphDef => "name it with `tf` in a declaration; for the command, end its name in .pb",
            TfLite => "name it with `tflite` in a declaration",
            Plan => "name the model that it was built from; for the command, end its name in .plan",
            Safetensors => {
                "it has weights and no graph: declare the layers in Rust with \
                 `weights = \"..\"`, or export the model to ONNX"
            }
            NumPy | TensorProto => "it holds values and no graph: give it to `--input`",
            OnnxText => "convert it with `onnx.save(onnx.load(path), \"model.onnx\")`",
            GraphDefText => {
                "parse it with `google.protobuf.text_format.Parse`, and save it with \
                 `tf.io.write_graph(graph, \".\", \"model.pb\", as_text=False)`"
            }
            SavedModel => {
                "freeze it with TensorFlow's `convert_variables_to_constants_v2`, or run \
                 `python -m tf2onnx.convert --saved-model DIR --output model.onnx`"
            }
            Ort => "use the .onnx file that it was converted from, or export the model to ONNX",
            PyTorch | Pickle => {
                "load the model in Python, and export it to ONNX: for PyTorch, \
                 `torch.onnx.export(model, example, \"model.onnx\")`"
            }
            Keras | Hdf5 => {
                "convert it with \
                 `keras.saving.load_model(path).export(\"model.onnx\", format=\"onnx\")`"
            }
            Gguf => {
                "it has weights and no graph: declare the layers in Rust with `weights = \"..\"`, \
                 or export the original model with `optimum-cli export onnx --model NAME DIR`"
            }
            _ => "export the model to ONNX from the framework that trained it",
        }
    }

    fn to_weights(self) -> &'static str {
        match self {
            Onnx => "import the whole model with `onnx = \"..\"`",
            GraphDef => "import the whole model with `tf = \"..\"`",
            TfLite => "import the whole model with `tflite = \"..\"`",
            PyTorch | Pickle => {
                "convert it with `safetensors.torch.save_file(torch.load(path), \"net.safetensors\")`"
            }
            NumPy => {
                "convert its named arrays with \
                 `safetensors.numpy.save_file(dict(numpy.load(path)), \"net.safetensors\")`"
            }
            OnnxText | GraphDefText | SavedModel | Ort | Keras | Hdf5 => self.to_model(),
            _ => {
                "PyTorch saves weights with `safetensors.torch.save_file(model.state_dict(), path)`"
            }
        }
    }

    fn to_tensor(self) -> &'static str {
        match self {
            Text => {
                "convert it with `numpy.save(\"x.npy\", numpy.loadtxt(path, dtype, delimiter=\",\"))`"
            }
            Json => "convert it with `numpy.save(\"x.npy\", numpy.array(values, dtype))`",
            Raw => {
                "convert it with `numpy.save(\"x.npy\", numpy.fromfile(path, dtype).reshape(shape))`"
            }
            PyTorch => "convert it with `numpy.save(\"x.npy\", torch.load(path).numpy())`",
            Safetensors => {
                "convert it with `numpy.savez(\"x.npz\", **safetensors.numpy.load_file(path))`"
            }
            Image(_) => {
                "resize and scale `numpy.asarray(PIL.Image.open(path))` as the model was trained, \
                 and write that with `numpy.save`"
            }
            Sound(_) => "decode it at the model's sample rate, and write that with `numpy.save`",
            _ => {
                "give a .npy or .npz file, as `numpy.save` and `numpy.savez` write, or an ONNX .pb tensor"
            }
        }
    }
}
