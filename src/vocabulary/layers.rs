//! Layers, on `[batch, channels, spatial..]` or `[.., features]`.

operations! {
    /// `x` times the transposed `weight`, plus `bias`. Sizes that are left out are the file's.
    /// `bias = true` insists on one, and `false` on none.
    fn linear("x, w, features | out_features?, bias?");
    /// The matrix product over the last two axes. The others broadcast.
    fn matmul("x, other");
    /// The row of `weight` for each integer of `x`. One that is negative or out of range fails
    /// the run. With a file, one size by itself can be the width.
    fn embedding("x, w, rows | num_embeddings?, width | embedding_dim?");

    /// A convolution in one to three dimensions.
    ///
    /// `kernel`, `stride`, `pad` and `dilation` are one value, or a list with one for each axis. A
    /// pad is a size, `"same"`, `"valid"`, or within a list `(before, after)`.
    fn conv | conv1d | conv2d | conv3d(
        "x, w, channels | out_channels?, kernel | kernel_size?, stride = 1, pad | padding = 0,\n     \
         dilation = 1, groups = 1, bias?"
    );
    /// A transposed convolution.
    fn conv_transpose | conv_transpose1d | conv_transpose2d | conv_transpose3d(
        "x, w, channels | out_channels?, kernel | kernel_size?, stride = 1,\n    \
         pad | padding = 0, output_pad | output_padding = 0, groups = 1, bias?, dilation = 1"
    );
    /// The greatest element of each window.
    fn max_pool | max_pool1d | max_pool2d | max_pool3d(
        "x, kernel | kernel_size, stride = kernel, pad | padding = 0, dilation = 1, ceil_mode = false"
    );
    /// The mean of each window.
    fn avg_pool | avg_pool1d | avg_pool2d | avg_pool3d(
        "x, kernel | kernel_size, stride = kernel, pad | padding = 0, ceil_mode = false,\n    \
         count_include_pad = true"
    );
    /// Means over windows that leave this spatial size.
    fn adaptive_avg_pool | adaptive_avg_pool1d | adaptive_avg_pool2d("x, size | output_size");
    /// Maxima over windows that leave this spatial size.
    fn adaptive_max_pool | adaptive_max_pool1d | adaptive_max_pool2d("x, size | output_size");
    /// Resizes the spatial axes. `mode` is `"nearest"`, `"linear"`, `"bilinear"` or `"trilinear"`.
    fn interpolate | upsample("x, size?, scale | scale_factor?, mode = \"nearest\", align_corners = false");

    /// Normalises each channel by its running statistics.
    fn batch_norm("x, w, eps = 1e-5, affine = true");
    /// Normalises over the axes from `axis` on. Without `w` it neither scales nor shifts.
    fn layer_norm("x, w?, eps = 1e-5, axis | dim = -1, bias?");
    /// Divides by the root mean square over the axes from `axis` on.
    fn rms_norm("x, w?, eps = f32::EPSILON, axis | dim = -1");
    /// Normalises each group of channels.
    fn group_norm("x, w?, groups | num_groups, eps = 1e-5");
    /// Normalises each channel of each image.
    fn instance_norm("x, w?, eps = 1e-5");
    /// A leaky ReLU with a learnt slope for each channel.
    fn prelu("x, w, channels | num_parameters?");

    /// Scaled dot-product attention.
    ///
    /// With `heads`, the operands are `[batch, position, features]`; narrower keys and values are
    /// shared by groups of heads. Without it they may be `[batch, head, position, feature]`.
    ///
    /// `mask` broadcasts to `[batch, head, query, key]`: floats are added to the scores, and flags
    /// or integers keep the keys where they are not zero. `key_mask` is a tokeniser's `[batch, key]`.
    ///
    /// Only the first `length` keys are read. The first query stands at the key `offset`, or by
    /// default so that the last stands at the last real key. Each is an integer, or one for each
    /// entry of the batch. With a `window`, a query sees only keys fewer than that many away.
    fn attention | scaled_dot_product_attention(
        "q, k, v, mask | attn_mask?, heads | num_heads?, key_mask?, causal | is_causal = false, scale?,\n    \
         length?, offset?, window?"
    );
    /// The rotary embedding of queries or keys, which are laid out as for [`attention`].
    ///
    /// `positions` is that of the first row, or `[position]` or `[batch, position]`. The first
    /// `features` of each head are turned in pairs: of neighbours if `interleaved`, or else one from
    /// each half. `frequencies` gives each pair's angle for one position, in place of `theta`.
    fn rotary(
        "x, positions = 0, theta | base = 10000, heads | num_heads?, interleaved = false,\n    \
         features?, frequencies?"
    );
    /// `x`, with the first `count` rows of `value` along `axis` in place of its own from `at` on.
    /// Each is an integer, or one for each entry of axis 0. Writing past the end fails the run.
    fn write("x, value, at, axis | dim = 0, count?");

    /// One step of `nn.RNNCell`, or of that `layer` of `nn.RNN`. It gives the new `h`.
    fn rnn_cell("x, w, h, bias?, layer?");
    /// One step of `nn.GRUCell`, or of that `layer` of `nn.GRU`. It gives the new `h`.
    fn gru_cell("x, w, h, bias?, layer?");
    /// One step of `nn.LSTMCell`, or of that `layer` of `nn.LSTM`. It gives the new `(h, c)`.
    fn lstm_cell("x, w, h, c, bias?, layer?");

    /// The [`State`](super::State) of this name, for a layer that keeps its own. It starts as zeros.
    fn state("name, shape, dtype = f32");
    /// Gives a [`State`](super::State) its value for the next run.
    fn set("x, value");
    /// Whether the file has this weight or layer.
    fn exists("w");
    /// The number, flag, text or list at a `key` such as `"rope.theta"` in a JSON file.
    fn json("file, key, default?");
    /// Runs an ONNX file's network. Inputs go in its order or by name, and a number binds one.
    /// `inputs` and `outputs` list inner tensors to start and to end at.
    fn onnx("file, operands.., inputs?, outputs?");
    /// [`onnx`], for a frozen TensorFlow graph.
    fn tf("file, operands.., inputs?, outputs?");
    /// [`onnx`], for a TensorFlow Lite model. `signature` chooses among its entry points.
    fn tflite("file, operands.., inputs?, outputs?, signature?");
}
