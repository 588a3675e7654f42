//! DETR with a ResNet-50, from the pixels to the ranked boxes.

pub use model::*;

#[hardwire::model(weights = "$DETECT_MODEL/model.safetensors", threads = 4)]
mod model {
    /// The picture lies in the top left corner of a square with this side.
    pub const SIDE: usize = 800;
    const STRIDE: usize = 32;
    const QUERIES: usize = 100;

    /// `size` is the picture's width and height. Corners are shares of those, and the best is first.
    #[outputs(scores, classes, corners)]
    fn forward(
        w: Weights,
        pixels: Tensor<u8, SIDE, SIDE, 3>,
        size: Tensor<i64, 2>,
    ) -> (Tensor<f32, QUERIES>, Tensor<i64, QUERIES>, Tensor<f32, QUERIES, 4>) {
        let inside = (arange(SIDE) < size[0]) & (arange(SIDE) < size[1]).unsqueeze(1);
        let x =
            (pixels as f32 / 255.0 - tensor([0.485, 0.456, 0.406])) / tensor([0.229, 0.224, 0.225]);
        let x = select(inside.unsqueeze(2), x, 0.0).permute([2, 0, 1]).unsqueeze(0);
        let x = backbone(w.model.backbone.conv_encoder.model, x).conv(w.model.input_projection);

        let cells = inside[((..).step_by(STRIDE), (..).step_by(STRIDE))];
        let places = concat([waves(cells, 0), waves(cells, 1)], axis = 2).reshape([1, -1, 256]);
        let found =
            transformer(w.model, x.flatten(2).transpose(), places, cells.reshape([1, -1]))[0];

        // The last class is "nothing".
        let chances = found.linear(w.class_labels_classifier).softmax()[(.., ..-1)];
        let (scores, order) = chances.max(1).topk(QUERIES);
        let layers = w.bbox_predictor.layers;
        let boxes =
            found.linear(layers[0]).relu().linear(layers[1]).relu().linear(layers[2]).sigmoid();
        let (centres, reach) = (boxes[(.., ..2)], boxes[(.., 2..)] / 2.0);
        let corners = concat([centres - reach, centres + reach], axis = 1);
        (scores, chances.argmax(1)[order], corners[order])
    }

    fn backbone(w: Weights, image: Tensor) -> Tensor {
        let mut x = image.conv(w.conv1, stride = 2, pad = 3).batch_norm(w.bn1).relu();
        x = x.max_pool(3, stride = 2, pad = 1);
        for (i, blocks, stride) in [(1, 3, 1), (2, 4, 2), (3, 6, 2), (4, 3, 2)] {
            for block in 0..blocks {
                x = bottleneck(w["layer{i}"][block], x, if block == 0 { stride } else { 1 });
            }
        }
        x
    }

    fn bottleneck(w: Weights, mut x: Tensor, stride: usize) -> Tensor {
        let y = x.conv(w.conv1).batch_norm(w.bn1).relu();
        let y = y.conv(w.conv2, stride = stride, pad = 1).batch_norm(w.bn2).relu();
        if exists(w.downsample) {
            x = x.conv(w.downsample[0], stride = stride).batch_norm(w.downsample[1]);
        }
        (x + y.conv(w.conv3).batch_norm(w.bn3)).relu()
    }

    /// Sines and cosines of how far along an axis of the picture each cell is.
    fn waves(cells: Tensor, axis: usize) -> Tensor {
        let counts = (cells as f32).cumsum(axis);
        let turns = counts / (counts.max(axis, keepdim = true) + 1e-6);
        let angles = turns.unsqueeze(2) * 6.283185307 / pow(tensor(10000.0), arange(64.0) / 64.0);
        stack([angles.sin(), angles.cos()], axis = 3).flatten(2)
    }

    fn transformer(w: Weights, mut x: Tensor, places: Tensor, seen: Tensor) -> Tensor {
        for i in 0..6 {
            let w = w.encoder.layers[i];
            let y = attend(w.self_attn, x + places, x + places, x, seen);
            x = feed(w, (x + y).layer_norm(w.self_attn_layer_norm));
        }
        let queries = tensor(w.query_position_embeddings.weight).unsqueeze(0);
        let mut found = zeros(queries.shape());
        for i in 0..6 {
            let (w, asked) = (w.decoder.layers[i], found + queries);
            let y = attend(w.self_attn, asked, asked, found, ones([1, QUERIES], bool));
            found = (found + y).layer_norm(w.self_attn_layer_norm);
            let y = attend(w.encoder_attn, found + queries, x + places, x, seen);
            found = feed(w, (found + y).layer_norm(w.encoder_attn_layer_norm));
        }
        found.layer_norm(w.decoder.layernorm)
    }

    fn attend(w: Weights, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor) -> Tensor {
        let (q, k, v) = (q.linear(w.q_proj), k.linear(w.k_proj), v.linear(w.v_proj));
        attention(q, k, v, heads = 8, key_mask).linear(w.out_proj)
    }

    fn feed(w: Weights, x: Tensor) -> Tensor {
        (x + x.linear(w.fc1).relu().linear(w.fc2)).layer_norm(w.final_layer_norm)
    }
}
